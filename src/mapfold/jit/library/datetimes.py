"""Rules for `datetime.strptime` with a constant format, and for the usual ways to read its result."""

import calendar
import re
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta, timezone

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import has_signature
from mapfold.jit.rules import Call, add_rule, box_value, concatenate
from mapfold.jit.runtime import datetimes
from mapfold.jit.types import INT, STR, Type
from mapfold.jit.values import Value

_FIELD_NAMES = datetimes.DateTimeFields._fields[: datetimes.FIELD_COUNT]
_FIELD_INDICES = {
    **{getattr(datetime, name): index for index, name in enumerate(_FIELD_NAMES)},
    **{getattr(date, name): index for index, name in enumerate(_FIELD_NAMES[:3])},
}
_DIRECTIVES = datetimes.FIELD_DIRECTIVES.decode()
# A literal digit could be read as a part of the preceding field.
_PARSEABLE_TEMPLATE = rf"(?:%[{_DIRECTIVES}byIp]|[^%\d])*(?:%z)?"
_FORMATTABLE_TEMPLATE = rf"(?:%[{_DIRECTIVES}]|[ -$&-~])*"


@dataclass(frozen=True)
class DateTimeType(Type):
    """A `datetime`, or a `date` whose time fields are zero, represented by a `DateTimeFields`."""

    python_type: type = field()
    is_aware: bool

    annotation = f"tuple[{', '.join(['int'] * len(datetimes.DateTimeFields._fields))}]"
    zero = str((0,) * len(datetimes.DateTimeFields._fields))


def _get_field(moment: Value, index: int) -> Value:
    return Value(f"{moment.code}[{index}]", INT)


def _is_parseable(template: str) -> bool:
    """Return whether `parse_moment` supports `template`, and `strptime` accepts it without a warning."""
    directives = re.findall("%(.)", template.replace("%b", "%m").replace("%y", "%Y").replace("%I", "%H"))
    if not re.fullmatch(_PARSEABLE_TEMPLATE, template) or len(set(directives)) != len(directives):
        return False
    if "%b" in template and "".join(calendar.month_abbr).encode() != datetimes.MONTH_ABBREVIATIONS:
        return False
    if "%p" in template and ("%I" not in template or [time(hour).strftime("%p") for hour in (1, 13)] != ["AM", "PM"]):
        return False
    return "Y" in directives or "d" not in directives


@add_rule(datetime.strptime)
def translate_strptime(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, STR, STR):
        return None
    string, template = call.arguments
    if not template.is_constant or not _is_parseable(template.constant):
        return None
    moment_type = DateTimeType(datetime, is_aware="%z" in template.constant)
    return emitter.call_kernel(datetimes.parse_moment, [string, f"{template.code}.data"], moment_type)


@add_rule(*_FIELD_INDICES)
def translate_field(emitter: Emitter, call: Call) -> Value | None:
    return _get_field(call.arguments[0], _FIELD_INDICES[call.function]) if has_signature(call, DateTimeType) else None


@add_rule(date.toordinal, date.weekday, date.isoweekday)
def translate_day_number(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, DateTimeType):
        return None
    ordinal = emitter.call_kernel(datetimes.get_ordinal, call.arguments, INT)
    if call.function is date.toordinal:
        return ordinal
    return emitter.assign(f"({ordinal.code} - 1) % 7 + {int(call.function is date.isoweekday)}", INT)


@add_rule(datetime.date)
def translate_date(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, DateTimeType(datetime, False)) and not has_signature(call, DateTimeType(datetime, True)):
        return None
    year, month, day = (_get_field(call.arguments[0], index).code for index in range(3))
    return emitter.assign(
        f"({year}, {month}, {day}, 0, 0, 0, 0, {datetimes.NAIVE})", DateTimeType(date, is_aware=False)
    )


def _format_moment(emitter: Emitter, moment: Value, template: str) -> Value:
    """Return `moment.strftime(template)`."""
    emitter.guard(f"{_get_field(moment, datetimes.YEAR).code} >= 1000")  # Platforms differ in the padding of years.
    parts = []
    for token in re.findall("%.|[^%]+", template):
        if token.startswith("%"):
            index = _DIRECTIVES.index(token[1])
            specification = emitter.load_constant(f"0{datetimes.FIELD_WIDTHS[index]}d")
            parts.append(emitter.call(format, [_get_field(moment, index), specification]))
        else:
            parts.append(emitter.load_constant(token))
    return emitter.call(concatenate, parts)


@add_rule(date.strftime)
def translate_strftime(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, DateTimeType, STR):
        return None
    moment, template = call.arguments
    if not template.is_constant or not re.fullmatch(_FORMATTABLE_TEMPLATE, template.constant):
        return None
    return _format_moment(emitter, moment, template.constant)


@add_rule(date.isoformat, str)
def translate_iso_date(emitter: Emitter, call: Call) -> Value | None:
    return (
        _format_moment(emitter, call.arguments[0], "%Y-%m-%d")
        if has_signature(call, DateTimeType(date, False))
        else None
    )


@add_rule(box_value)
def translate_boxing(emitter: Emitter, call: Call) -> Value | None:
    moment = call.arguments[0]
    if not isinstance(moment.type, DateTimeType):
        return None
    *fields, utc_offset_s = (_get_field(moment, index) for index in range(len(datetimes.DateTimeFields._fields)))
    if moment.type.python_type is date:
        return emitter.call(date, fields[:3])
    if moment.type.is_aware:
        fields.append(emitter.call(timezone, [emitter.call(timedelta, [emitter.load_constant(0), utc_offset_s])]))
    return emitter.call(datetime, fields)
