"""Keep a spreadsheet from evaluating the text in a CSV cell as a formula."""

import re
from decimal import Decimal
from numbers import Real

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold.records.columns import to_list

# Text that already has apostrophes before a formula gets one more, so that the escaping can be reversed.
_FORMULA_PATTERN = r"^'*(?:[\t\r]|[\t\r\n ]*[=+@-])"
_FORMULA = re.compile(_FORMULA_PATTERN)
_NEGATIVE_NUMBER_PATTERN = r"^-[0-9.]+([eE][-+]?[0-9]+)?$"


def escape_formula(text: str) -> str:
    """Return `text`, with a leading apostrophe if `text` starts like a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    """Remove the apostrophe that `escape_formula` added to `text`, if any."""
    return text.removeprefix("'") if _FORMULA.match(text) else text


def escape_formulas(cells: pa.BinaryArray, values: pa.Array) -> pa.BinaryArray:
    """Apply `escape_formula` to `cells`, the text of `values`. A negative number stays a number."""
    is_formula = pc.match_substring_regex(cells, _FORMULA_PATTERN)
    if not pc.any(is_formula).as_py():
        return cells
    if values.type != pa.string():
        is_number = np.array([isinstance(value, Real | Decimal) for value in to_list(values)])
        is_literal = pc.and_(pc.match_substring_regex(cells, _NEGATIVE_NUMBER_PATTERN), is_number)
        is_formula = pc.and_not(is_formula, is_literal)
    escaped_cells = pc.binary_join_element_wise(pa.scalar(b"'", pa.binary()), cells, pa.scalar(b"", pa.binary()))
    return pc.if_else(is_formula, escaped_cells, cells)
