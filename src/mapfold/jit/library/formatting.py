"""Rules for `str`, `repr`, `format`, `str.format` and `%`. Format strings must be constants."""

import operator
import re
from string import Formatter

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import add_partial_kernel
from mapfold.jit.library.numbers import NUMBER_TYPES, format_as_float
from mapfold.jit.rules import Call, add_kernel, add_rule, add_template, concatenate
from mapfold.jit.runtime import formatting, text
from mapfold.jit.types import BOOL, FLOAT, INT, SCALAR_TYPES, STR, TupleType, Type, UnionType
from mapfold.jit.values import Value

_FORMAT_SPECIFICATION = (
    r"(?:(?P<fill>[ -~])?(?P<alignment>[<>^]))?(?P<zero>0)?(?P<width>[1-9][0-9]{0,3})?"
    r"(?:\.(?P<precision>[0-9]{1,2}))?(?P<conversion>[dfs%]?)"
)
_PERCENT_FIELD = r"%(?P<flag>[-0]?)(?P<width>[1-9][0-9]{0,3})?(?P<precision>\.[0-9]{1,2})?(?P<conversion>[sdif])"
_DEFAULT_PRECISION = "6"
_CONVERSION_FUNCTIONS = {"s": str, "r": repr, "a": ascii}

add_template(str, (STR,), STR, "{0}")
for _function in (str, repr):
    add_kernel(_function, (INT,), STR, formatting.format_integer)
    add_kernel(_function, (FLOAT,), STR, formatting.format_float)
    add_kernel(_function, (BOOL,), STR, formatting.format_bool)
add_partial_kernel(str.zfill, (STR, INT), STR, formatting.pad_text, ord("0"), ord("="))
add_partial_kernel(str.ljust, (STR, INT), STR, formatting.pad_text, ord(" "), ord("<"))
add_partial_kernel(str.rjust, (STR, INT), STR, formatting.pad_text, ord(" "), ord(">"))


def _format_unpadded(emitter: Emitter, value: Value, conversion: str, precision: str | None) -> Value | None:
    """Return `value` formatted by the `conversion` and `precision` of a specification, or None to decline."""
    if value.type == STR and conversion in ("", "s"):
        return (
            value if precision is None else emitter.call_kernel(text.slice_text, [value, "0", str(int(precision))], STR)
        )
    if value.type in (INT, FLOAT) and conversion in ("f", "%"):
        number = format_as_float(value) + (" * 100.0" if conversion == "%" else "")
        digits = emitter.call_kernel(formatting.format_fixed, [number, str(int(precision or _DEFAULT_PRECISION))], STR)
        return emitter.call(concatenate, [digits, emitter.load_constant("%")]) if conversion == "%" else digits
    if precision is None and (value.type, conversion) in ((INT, ""), (INT, "d"), (FLOAT, "")):
        return emitter.call(str, [value])
    return None


@add_rule(format)
def translate_format(emitter: Emitter, call: Call) -> Value | None:
    if call.keywords or len(call.arguments) not in (1, 2) or call.types[0] not in SCALAR_TYPES.values():
        return None
    arguments = [*call.arguments, emitter.load_constant("")]
    value, specification, *_ = arguments
    if specification.type != STR or not specification.is_constant:
        return None
    if not specification.constant:
        return emitter.call(str, [value])
    fields = re.fullmatch(_FORMAT_SPECIFICATION, specification.constant)
    if fields is None:
        return None
    unpadded_text = _format_unpadded(emitter, value, fields["conversion"], fields["precision"])
    if unpadded_text is None or fields["width"] is None:
        return unpadded_text
    fill_character = fields["fill"] or fields["zero"] or " "
    alignment = fields["alignment"] or ("<" if value.type == STR else "=" if fields["zero"] else ">")
    return emitter.call_kernel(
        formatting.pad_text, [unpadded_text, fields["width"], str(ord(fill_character)), str(ord(alignment))], STR
    )


def _is_number(value_type: Type) -> bool:
    members = value_type.members if isinstance(value_type, UnionType) else [value_type]
    return all(member in NUMBER_TYPES for member in members)


def _format_percent_field(emitter: Emitter, field: re.Match[str], value: Value) -> Value:
    """Return `value` formatted by the `field` of a `%` format."""
    conversion = field["conversion"].replace("i", "d")
    converted_value = emitter.call({"s": str, "d": int, "f": float}[conversion], [value])
    alignment = "<" if field["flag"] == "-" else "0" if field["flag"] and conversion != "s" else ">"
    specification = f"{alignment}{field['width'] or ''}{field['precision'] or ''}{conversion}"
    return emitter.call(format, [converted_value, emitter.load_constant(specification)])


@add_rule(operator.mod)
def translate_percent_format(emitter: Emitter, call: Call) -> Value | None:
    if len(call.arguments) != 2 or call.types[0] != STR or not call.arguments[0].is_constant:
        return None
    template, operand = call.arguments
    if not isinstance(operand.type, TupleType) and operand.type not in SCALAR_TYPES.values():
        return None
    values = operand.items if isinstance(operand.type, TupleType) else [operand]
    tokens = list(re.finditer(rf"(?P<literal>[^%]+|%%)|{_PERCENT_FIELD}|%", template.constant))
    fields = [token for token in tokens if not token["literal"]]
    if len(fields) != len(values):
        return None
    for field, value in zip(fields, values, strict=True):
        if field["conversion"] is None or (field["conversion"] != "s" and not _is_number(value.type)):
            return None
        if field["conversion"] in "di" and field["precision"]:
            return None
    remaining_values = iter(values)
    parts = [
        emitter.load_constant(token["literal"].replace("%%", "%"))
        if token["literal"]
        else _format_percent_field(emitter, token, next(remaining_values))
        for token in tokens
    ]
    return emitter.call(concatenate, parts)


@add_rule(str.format)
def translate_format_method(emitter: Emitter, call: Call) -> Value | None:
    if not call.arguments or call.types[0] != STR or not call.arguments[0].is_constant:
        return None
    template, *positional_values = call.arguments
    try:
        segments = list(Formatter().parse(template.constant))
    except ValueError:
        return None
    values = {name: value for name, value in call.keywords.items() if name.isidentifier()}
    values.update((str(index), value) for index, value in enumerate(positional_values))
    names = [name for _, name, _, _ in segments if name is not None]
    if "" in names and any(name.isdigit() for name in names):
        return None
    automatic_names = map(str, range(len(names)))
    names = [name or next(automatic_names) for name in names]
    has_unsupported_field = any(
        "{" in (specification or "") or conversion not in (None, *_CONVERSION_FUNCTIONS)
        for _, _, specification, conversion in segments
    )
    if has_unsupported_field or any(name not in values for name in names):
        return None
    field_values = (values[name] for name in names)
    parts = []
    for literal, name, specification, conversion in segments:
        parts.append(emitter.load_constant(literal))
        if name is not None:
            value = next(field_values)
            value = emitter.call(_CONVERSION_FUNCTIONS[conversion], [value]) if conversion else value
            parts.append(emitter.call(format, [value, emitter.load_constant(specification)]))
    return emitter.call(concatenate, parts)
