"""Check that the first row of a CSV file is a header, and that the delimiter fits it."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise

from mapfold.conf.settings import tables
from mapfold.errors import InputError, truncated_repr
from mapfold.formats.tables.text_values import COMMON_NULL_VALUES

TITLE_HINT = f"If a title is above the header, set {tables.CSV_SKIP.name} to the number of lines before the header"
_CONTROL_DELIMITERS = "\x01\x02\x1c\x1d\x1f"
COMMON_DELIMITERS = f"{_CONTROL_DELIMITERS};\t|"
_RARE_DELIMITERS = ":~^¦§þ"
_LITERAL = re.compile(
    r"""(?xi)
    (?P<year> (19|20) \d\d )
    | (?P<number> [-+]? [$€£]? \.? \d [\d.,]* (e[-+]?\d+)? )                # Also an IPv4 address.
    | (?P<percentage> [-+]? [\d.,]+ % )
    | (?P<date> \d{1,4} [-/] \d\d? [-/] \d{1,4} ([T ] \d.*)? )
    | (?P<time> \d\d? : \d\d [\d:.]* )
    | (?P<boolean> true | false )
    | (?P<digest> [\da-f]{8} (-?[\da-f]{4}){3} -? [\da-f]{12,} )            # Also a UUID.
    | (?P<address> [^\s@]+ @ [^\s@.]+ \. \S+ | https?:// \S+ )
    """
)
_MIN_INTEGER_LABEL_COUNT = 5  # A shorter run of consecutive integers is plausible as a row of integers.


def classify_literal(text: str) -> str | None:
    """Return the type of literal that `text` is, such as `"date"`, or None for other text."""
    match = _LITERAL.fullmatch(text)
    return match.lastgroup if match else None


def check_delimiter(unquoted_text: str, delimiter: str, is_explicit: bool, offset: int) -> None:
    """Raise if the header's `unquoted_text` suggests another delimiter than `delimiter`."""
    if delimiter not in unquoted_text:
        candidates = f"{COMMON_DELIMITERS},"
    else:
        candidates = "" if is_explicit else f"{_CONTROL_DELIMITERS};\t"
    likely_delimiter = next((candidate for candidate in candidates if candidate in unquoted_text), None)
    if not is_explicit and 0 < unquoted_text.count(",") == unquoted_text.count(", "):
        likely_delimiter = likely_delimiter or ", "
    if likely_delimiter:
        raise InputError(
            f"the header seems to be delimited by {likely_delimiter!r}, not {delimiter!r}: "
            f"{truncated_repr(unquoted_text.rstrip())}. Set {tables.CSV_DELIMITER.name}. {TITLE_HINT}",
            offset=offset,
        )


def check_single_column(header: str, lines: Sequence[str], offset: int) -> None:
    """Raise if the `lines` below a header of one column, without their quoted text, contain a delimiter."""
    candidates = [
        delimiter for delimiter in COMMON_DELIMITERS if len(lines) <= 2 * sum(delimiter in line for line in lines)
    ]
    candidates += [
        delimiter
        for delimiter in _RARE_DELIMITERS
        if all(0 < header.count(delimiter) == line.count(delimiter) for line in lines)
    ]
    if candidates and not all(map(classify_literal, lines)):
        raise InputError(
            f"the header {truncated_repr(header)} is one column, but the lines below seem to be delimited by "
            f"{candidates[0]!r}. {TITLE_HINT}. Set {tables.CSV_DELIMITER.name} too: to a comma, if the file is "
            "one column",
            offset=offset,
        )


def check_names(names: list[str], offset: int) -> None:
    """Raise if one of `names`, the header at `offset`, is a duplicate or is unexpectedly empty."""
    [(most_common_name, occurrence_count)] = Counter(names).most_common(1)
    if (
        occurrence_count > 1 or names[1:] == [""] or "" in names[1:-1]
    ):  # A spreadsheet pads its title with empty fields.
        error_detail = (
            f"the column {most_common_name!r} {occurrence_count} times"
            if most_common_name and occurrence_count > 1
            else "columns with no name"
        )
        raise InputError(
            f"the header {truncated_repr(names)} has {error_detail}. {TITLE_HINT}. "
            f"To name the columns yourself, set {tables.CSV_NAMES.name} and skip the header",
            offset=offset,
        )


def check_not_data(names: list[str], sample_rows: Sequence[list[str]], offset: int) -> None:
    """Raise if `names` has a literal, such as a number or a date, and resembles the `sample_rows`."""
    literal_columns: dict[str, list[str]] = {}
    for index, name in enumerate(map(str.strip, names)):
        cells = [row[index].strip() for row in sample_rows if len(row) == len(names)]
        cells = [cell for cell in cells if cell and cell not in COMMON_NULL_VALUES]
        if _LITERAL.fullmatch(name):
            literal_columns[name] = cells
        elif name and name not in COMMON_NULL_VALUES and cells and all(map(_LITERAL.fullmatch, cells)):
            return  # A text above a column of literals.
    if not literal_columns or _has_other_types(literal_columns) or _has_numbered_columns(names, literal_columns):
        return
    raise InputError(
        f"the first row, {truncated_repr(names)}, looks like data rather than a header. If the file has no "
        f"header, list its columns in `names` ({tables.CSV_NAMES.name}). If this is the header, set `header` "
        f"({tables.CSV_HEADER.name}) to true",
        offset=offset,
    )


def _has_other_types(columns: Mapping[str, list[str]]) -> bool:
    """Return whether the names of `columns` are literals of other types than their cells, as in a pivot table."""
    pairs = [(name, cell) for name, cells in columns.items() for cell in cells]
    if not pairs:
        return False
    if not any(classify_literal(cell) for _, cell in pairs):
        return True
    name_types = list(map(classify_literal, columns))
    if "number" in name_types:
        return False
    if name_types.count("year") == 1 and any(len(cell) == 4 and cell.isdecimal() for _, cell in pairs):
        return False  # One number of four digits among others need not be a year.
    same_type_count = sum(classify_literal(name) == classify_literal(cell) for name, cell in pairs)
    return 3 * same_type_count < len(pairs)


def _has_numbered_columns(names: list[str], columns: Mapping[str, list[str]]) -> bool:
    """Return whether the names of `columns` count from 0 or 1, as pandas' default names and months do."""
    if names == ["", *map(str, range(len(names) - 1))]:
        return True  # The first column is pandas' index.
    if list(columns) not in ([str(start + index) for index in range(len(columns))] for start in (0, 1)):
        return False
    cells = [cell for column in columns.values() for cell in column]
    if len(columns) >= 3 and cells and not any(cell.lstrip("-").isdecimal() for cell in cells):
        return True
    first_row = [column[0] for column in columns.values() if column and column[0].isdecimal() and len(column[0]) < 20]
    is_row_consecutive = len(first_row) == len(columns) and all(
        int(next_cell) - int(previous_cell) == 1 for previous_cell, next_cell in pairwise(first_row)
    )
    return len(columns) >= _MIN_INTEGER_LABEL_COUNT and bool(cells) and not is_row_consecutive
