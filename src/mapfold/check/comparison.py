"""Compare the outputs of two runs, ignoring float rounding and the order of the pairs."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from mapfold.check.report import KeyDifference
from mapfold.check.trial_runner import OutputsByName
from mapfold.errors import truncated_repr

_DECIMAL = re.compile(r"(-?\d+\.\d+(?:e[-+]?\d+)?|-?\d+e-\d+)")
_KEY_SIGNIFICANT_DIGITS = 9
_FLOAT32_RELATIVE_TOLERANCE = 1e-4


class InexactNumber(NamedTuple):
    """The `value` and the `text` of a floating-point or decimal number, which may be in single precision."""

    value: float
    text: str
    is_single_precision: bool = False


class FloatTolerance(NamedTuple):
    """The maximum `relative_error` and `absolute_error` between two numbers that count as equal.

    `allows_last_digit` also accepts one unit in the last decimal, since a tie can round in either direction.
    """

    relative_error: float = 0
    absolute_error: float = 0
    allows_last_digit: bool = False

    def is_close(self, expected_number: InexactNumber, actual_number: InexactNumber) -> bool:
        """Return whether `actual_number` is within this tolerance of `expected_number`."""
        if expected_number.text == actual_number.text:
            return True
        relative_error = self.relative_error
        if relative_error and expected_number.is_single_precision:
            relative_error = max(relative_error, _FLOAT32_RELATIVE_TOLERANCE)
        if math.isclose(
            expected_number.value, actual_number.value, rel_tol=relative_error, abs_tol=self.absolute_error
        ):
            return True
        if not self.allows_last_digit or not all(
            _DECIMAL.fullmatch(number.text) for number in (expected_number, actual_number)
        ):
            return False
        last_digit_unit = 10.0 ** min(
            int(Decimal(number.text).as_tuple().exponent) for number in (expected_number, actual_number)
        )
        return abs(
            expected_number.value - actual_number.value
        ) < 1.5 * last_digit_unit and last_digit_unit <= 0.01 * max(abs(expected_number.value), 1)


class _FlattenedPair(NamedTuple):
    """An output pair, with the `atoms` of its `key` and its `value`."""

    key: Any
    value: Any
    atoms: list[Any]


def iter_atoms(value: Any, ancestor_ids: tuple[int, ...] = ()) -> Iterator[Any]:
    """Flatten `value` to comparable atoms that include its types. `ancestor_ids` detects reference cycles.

    `==` is unsuitable: 1 == 1.0, NaN != NaN, and most classes compare by identity.
    """
    if isinstance(value, np.float32 | np.float16):
        yield InexactNumber(float(value), str(value), True)
    elif isinstance(value, np.generic) and not isinstance(value, np.longdouble | np.clongdouble):
        yield from iter_atoms(value.item())
    elif isinstance(value, float):
        yield InexactNumber(value, repr(value))
    elif value is None or type(value) in (bool, int, bytes):
        yield type(value).__name__, value
    elif isinstance(value, str | Decimal):
        for index, text in enumerate(_DECIMAL.split(str(value))):
            yield InexactNumber(float(text), text) if index % 2 else text
    elif id(value) in ancestor_ids or hasattr(value, "__qualname__"):
        yield getattr(value, "__qualname__", "...")
    else:
        children = [list(iter_atoms(child, (*ancestor_ids, id(value)))) for child in _get_children(value)]
        if isinstance(value, Mapping | Set):
            children.sort(key=_make_sort_key)
        yield type(value).__name__, len(children)
        for child_atoms in children:
            yield from child_atoms


def _get_children(value: Any) -> Iterable[Any]:
    """Return the elements of the container `value`, or for any other object the state that pickle would store."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple | Set):
        return value
    if isinstance(value, np.ndarray):
        return value.shape, *value.flat
    reduce_value = value.__reduce_ex__(4)
    if isinstance(reduce_value, str):
        return [reduce_value]
    return [list(item) if isinstance(item, Iterator) else item for item in reduce_value]


def _round_atoms(atoms: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(
        ("float", f"{atom.value:.{_KEY_SIGNIFICANT_DIGITS}g}") if type(atom) is InexactNumber else atom
        for atom in atoms
    )


def _make_sort_key(atoms: Iterable[Any]) -> str:
    return repr(_round_atoms(atoms))


def _is_equivalent(
    expected_pairs: list[_FlattenedPair], actual_pairs: list[_FlattenedPair], tolerance: FloatTolerance
) -> bool:
    """Return whether `expected_pairs` and `actual_pairs` have equal pairs in the same order, within `tolerance`."""
    expected_atoms = [atom for pair in expected_pairs for atom in pair.atoms]
    actual_atoms = [atom for pair in actual_pairs for atom in pair.atoms]
    return len(expected_atoms) == len(actual_atoms) and all(
        tolerance.is_close(expected_atom, actual_atom)
        if type(expected_atom) is type(actual_atom) is InexactNumber
        else expected_atom == actual_atom
        for expected_atom, actual_atom in zip(expected_atoms, actual_atoms, strict=True)
    )


def find_differences(
    expected_outputs: OutputsByName, actual_outputs: OutputsByName, tolerance: FloatTolerance
) -> list[KeyDifference]:
    """Return each key whose values in `expected_outputs` and `actual_outputs` differ by more than `tolerance`."""
    differences = []
    for output_name in {**expected_outputs, **actual_outputs}:
        expected_pairs = _flatten_pairs(expected_outputs.get(output_name, []))
        actual_pairs = _flatten_pairs(actual_outputs.get(output_name, []))
        # Compare by position first, which is the only way to match a key that is itself rounded differently.
        if _is_equivalent(expected_pairs, actual_pairs, tolerance):
            continue
        expected_groups = _group_by_rounded_key(expected_pairs)
        actual_groups = _group_by_rounded_key(actual_pairs)
        for rounded_key in expected_groups | actual_groups:
            expected_group = expected_groups.get(rounded_key, [])
            actual_group = actual_groups.get(rounded_key, [])
            if _is_equivalent(_sort_pairs(expected_group), _sort_pairs(actual_group), tolerance):
                continue
            key_text = truncated_repr((expected_group or actual_group)[0].key)
            if output_name:
                key_text += f" in the output {output_name}"
            differences.append(KeyDifference(key_text, _format_values(expected_group), _format_values(actual_group)))
    return differences


def _flatten_pairs(pairs: Iterable[tuple[Any, Any]]) -> list[_FlattenedPair]:
    return [_FlattenedPair(key, value, list(iter_atoms((key, value)))) for key, value in pairs]


def _group_by_rounded_key(pairs: list[_FlattenedPair]) -> dict[tuple[Any, ...], list[_FlattenedPair]]:
    groups: dict[tuple[Any, ...], list[_FlattenedPair]] = {}
    for pair in pairs:
        groups.setdefault(_round_atoms(iter_atoms(pair.key)), []).append(pair)
    return groups


def _sort_pairs(pairs: list[_FlattenedPair]) -> list[_FlattenedPair]:
    return sorted(pairs, key=lambda pair: _make_sort_key(pair.atoms))


def _format_values(pairs: list[_FlattenedPair]) -> str:
    values = [pair.value for pair in pairs]
    if len(values) > 1:
        return f"{len(values):,} values {truncated_repr(values)}"
    if not values:
        return "nothing"
    [value] = values
    if repr(value) == object.__repr__(value) and hasattr(value, "__dict__"):  # The default repr shows only an address.
        return f"{type(value).__name__}({truncated_repr(vars(value))})"
    return truncated_repr(value)
