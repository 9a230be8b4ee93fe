"""`datetime.strptime` for numeric fields and English month abbreviations."""

from typing import NamedTuple

import numpy as np

from mapfold.jit.runtime.text import Text
from mapfold.native.intrinsics import as_array, fill_array, load_word, stack_array
from mapfold.native.language import Array, GuardError, int64, kernel, linked_kernel, uint8

NAIVE = -(10**6)
MONTH_ABBREVIATIONS = b"JanFebMarAprMayJunJulAugSepOctNovDec"
DAYS_BEFORE_MONTH = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
# The directive of each numeric field of `DateTimeFields`.
FIELD_DIRECTIVES = b"YmdHMSf"
FIELD_WIDTHS = bytes([4, 2, 2, 2, 2, 2, 6])
FIELD_COUNT = len(FIELD_DIRECTIVES)
YEAR = 0
MONTH = 1
DAY = 2
HOUR = 3
MICROSECOND = 6


class DateTimeFields(NamedTuple):
    """The fields of a `datetime`."""

    year: int
    month: int
    day: int
    hour: int
    minute: int
    second: int
    microsecond: int
    utc_offset_s: int  # Or `NAIVE`.


@kernel
def count_days_before_month(year: int, month: int) -> int:
    """Return the number of days of `year` before `month`, which may be 13."""
    is_leap_year = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    day_count: int = DAYS_BEFORE_MONTH[month - 1]
    return day_count + int(is_leap_year and month > 2)


@kernel
def get_ordinal(moment: DateTimeFields) -> int:
    """Return `moment.toordinal()`."""
    year_count = moment.year - 1
    leap_day_count = year_count // 4 - year_count // 100 + year_count // 400
    return 365 * year_count + leap_day_count + count_days_before_month(moment.year, moment.month) + moment.day


@kernel
def find_field(directive: int) -> int:
    """Return the index of the numeric field of `directive`."""
    field_index = 0
    while FIELD_DIRECTIVES[field_index] != directive:
        field_index += 1
    return field_index


@kernel
def parse_number(data: Array[uint8], start: int, min_width: int, max_width: int) -> tuple[int, int]:
    """Return the value and the end offset of the `min_width` to `max_width` digits at `start` of `data`."""
    value = 0
    offset = start
    while offset < min(len(data), start + max_width) and ord("0") <= data[offset] <= ord("9"):
        value = value * 10 + data[offset] - ord("0")
        offset += 1
    if offset - start < min_width:
        raise GuardError
    return value, offset


@kernel
def parse_month_abbreviation(data: Array[uint8], offset: int) -> int:
    """Return the number of the month whose abbreviation is at `offset` of `data`."""
    month = 0
    abbreviation = load_word(data, offset) & 0xFF_FFFF
    for index in range(12):
        month += (index + 1) * int(load_word(as_array(MONTH_ABBREVIATIONS), 3 * index) & 0xFF_FFFF == abbreviation)
    if month == 0:
        raise GuardError
    return month


@kernel
def is_afternoon(data: Array[uint8]) -> bool:
    """Return whether `data`, which must start with `AM` or `PM`, starts with `PM`."""
    if len(data) < 2 or data[0] not in (ord("A"), ord("P")) or data[1] != ord("M"):
        raise GuardError
    return bool(data[0] == ord("P"))


@kernel
def parse_utc_offset(data: Array[uint8]) -> int:
    """Return the seconds of the UTC offset `data`, which is `Z`, `+HHMM` or `+HH:MM`."""
    if len(data) == 1 and data[0] == ord("Z"):
        return 0
    if len(data) < 5 or len(data) != 5 + int(data[3] == ord(":")) or data[0] not in (ord("+"), ord("-")):
        raise GuardError
    offset_hours = parse_number(data, 1, 2, 2)[0]
    offset_minutes = parse_number(data, len(data) - 2, 2, 2)[0]
    if offset_hours > 23 or offset_minutes > 59:
        raise GuardError
    return (offset_hours * 3600 + offset_minutes * 60) * (-1 if data[0] == ord("-") else 1)


@linked_kernel
def parse_moment(text: Text, template: Array[uint8]) -> DateTimeFields:
    """Return `datetime.strptime(text, template)`, if reading each field greedily gives a valid result.

    That reading is the first that the regular expression of `strptime` tries. `%z` must end `template`, and `%p`
    requires `%I`.
    """
    data = text.data
    fields = stack_array(int64, FIELD_COUNT)
    fill_array(fields, 0)
    fields[YEAR] = 1900
    fields[MONTH] = 1
    fields[DAY] = 1
    utc_offset_s = NAIVE
    offset = 0
    is_directive = False
    for symbol in template:
        if symbol == ord("%"):
            is_directive = True
            continue
        if not is_directive:
            if offset == len(data) or data[offset] != symbol:
                raise GuardError
            offset += 1
        elif symbol == ord("b"):
            fields[MONTH] = parse_month_abbreviation(data, offset)
            offset += 3
        elif symbol == ord("y"):
            year, offset = parse_number(data, offset, 2, 2)
            fields[YEAR] = year + (2000 if year <= 68 else 1900)
        elif symbol == ord("I"):
            hour, offset = parse_number(data, offset, 1, 2)
            if not 1 <= hour <= 12:
                raise GuardError
            fields[HOUR] += hour % 12
        elif symbol == ord("p"):
            fields[HOUR] += 12 * int(is_afternoon(data[offset:]))
            offset += 2
        elif symbol == ord("z"):
            utc_offset_s = parse_utc_offset(data[offset:])
            offset = len(data)
        else:
            index = find_field(symbol)
            value, stop = parse_number(data, offset, FIELD_WIDTHS[YEAR] if index == YEAR else 1, FIELD_WIDTHS[index])
            for _ in range(FIELD_WIDTHS[index] - (stop - offset) if index == MICROSECOND else 0):
                value *= 10
            fields[index] = value
            offset = stop
        is_directive = False
    moment = DateTimeFields(fields[0], fields[1], fields[2], fields[3], fields[4], fields[5], fields[6], utc_offset_s)
    if offset != len(data) or not is_valid_moment(moment):
        raise GuardError
    return moment


@kernel
def is_valid_moment(moment: DateTimeFields) -> bool:
    """Return whether the fields of `moment`, which are not negative, are in range."""
    if moment.year == 0 or not 1 <= moment.month <= 12 or moment.hour > 23 or max(moment.minute, moment.second) > 59:
        return False
    day_count = count_days_before_month(moment.year, moment.month + 1) - count_days_before_month(
        moment.year, moment.month
    )
    return 1 <= moment.day <= day_count
