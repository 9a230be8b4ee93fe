"""Convert pandas, Polars and Arrow objects to records, one for each row.

Iterating over a table yields its columns, so tables need their own conversion. Neither pandas nor Polars is imported:
their objects can exist only if the user has imported the library.
"""

import os
import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from mapfold.errors import NonRetryableError, ValidationError, truncated_repr
from mapfold.records.column_types import OBJECT_TYPE, is_tuple_type
from mapfold.records.columns import arrow_to_list, normalize_column, to_column

_CHUNK_ROWS = 4096
_SCALAR_TYPES = {pa.null(), pa.bool_(), pa.int64(), pa.float64(), pa.string(), pa.binary()}

type _Column = list[Any] | pa.Array


class _RowChunk(NamedTuple):
    """Consecutive rows as lists or Arrow arrays. `names` is None for a series, which has one column."""

    names: Sequence[Hashable] | None
    columns: list[_Column]

    def to_lists(self) -> list[list[Any]]:
        """Return each column as Python objects."""
        return [column if isinstance(column, list) else arrow_to_list(column) for column in self.columns]


def is_columnar(source: object) -> bool:
    """Return whether `source` is a table, reader or series of pandas, Polars or Arrow."""
    return (
        hasattr(type(source), "__arrow_c_stream__")
        or hasattr(type(source), "__arrow_c_array__")
        or _is_instance(source, "polars", "LazyFrame")
        or _is_instance(source, "pyarrow.dataset", "Dataset", "Scanner")
        or _is_pandas_reader(source)
    )


def is_table_input(source: object) -> bool:
    """Return whether `source`, as the input of a job, contains records. A Series of strings is a list of paths."""
    if _is_instance(source, "pandas", "Series") or _is_instance(source, "polars", "Series"):
        return not isinstance(next(iter(cast(Iterable[object], source)), ""), str | os.PathLike)
    return is_columnar(source)


def iter_value_chunks(source: Any) -> Iterator[pa.StructArray | Iterable[Any]]:
    """Yield the values of `iter_values(source)` in chunks. Rows of scalars stay in Arrow, as a struct array."""
    for chunk in _read_chunks(source):
        rows = _to_struct_array(chunk)
        yield _get_values(chunk) if rows is None else rows


def _to_struct_array(chunk: _RowChunk) -> pa.StructArray | None:
    """Return the rows of `chunk`, or None unless a struct array can represent their dicts exactly."""
    names = chunk.names
    if not names or len(set(names)) < len(names) or not all(type(name) is str and name.isprintable() for name in names):
        return None
    columns = [to_column(column) if isinstance(column, list) else column for column in chunk.columns]
    if any(column.type == OBJECT_TYPE or pa.types.is_nested(column.type) for column in columns):
        return None
    rows = pa.StructArray.from_arrays(columns, names)
    return None if is_tuple_type(rows.type) else rows


def iter_values(source: Any) -> Iterable[Any]:
    """Return a table's rows as dicts, a series' elements, or any other iterable unchanged.

    >>> list(iter_values(pa.table({"city": ["Oslo", "Bern"], "amount": [1, None]})))
    [{'city': 'Oslo', 'amount': 1}, {'city': 'Bern', 'amount': None}]
    """
    return chain.from_iterable(map(_get_values, _read_chunks(source))) if is_columnar(source) else iter(source)


def iter_pairs(source: Any) -> Iterable[Any]:
    """Return the pairs of a two-column table, a pandas Series, a mapping or any other iterable.

    >>> list(iter_pairs(pa.table({"city": ["Oslo", "Bern"], "amount": [1, None]})))
    [('Oslo', 1), ('Bern', None)]
    """
    if _is_instance(source, "pandas", "Series") and not all(isinstance(item, tuple) for item in source):
        return zip(_iter_pandas_objects(source.index), _iter_pandas_objects(source), strict=True)
    if is_columnar(source):
        return chain.from_iterable(map(_get_pairs, _read_chunks(source)))
    return source.items() if isinstance(source, Mapping) else iter(source)


def _get_values(chunk: _RowChunk) -> Iterable[Any]:
    if chunk.names is None:
        return chunk.to_lists()[0]
    duplicates = [name for name, count in Counter(chunk.names).items() if count > 1]
    if duplicates:
        raise ValidationError(f"Input(values=...) has more than one column named {duplicates[0]!r}. Rename the columns")
    return (dict(zip(chunk.names, row, strict=True)) for row in zip(*chunk.to_lists(), strict=True))


def _get_pairs(chunk: _RowChunk) -> Iterable[Any]:
    if chunk.names is None:
        return chunk.to_lists()[0]
    if len(chunk.names) != 2:
        raise ValidationError(
            f"Input(pairs=...) requires a table of two columns, key and value, but its columns are "
            f"{truncated_repr(list(chunk.names))}. Select two, or use Input(values=...) to get each row as a dict"
        )
    return zip(*chunk.to_lists(), strict=True)


def _is_instance(source: object, module_name: str, *class_names: str) -> bool:
    module = sys.modules.get(module_name)
    return module is not None and isinstance(source, tuple(getattr(module, name) for name in class_names))


def _is_pandas_reader(source: object) -> bool:
    """Return whether `source` yields DataFrames, as `read_csv(chunksize=...)` does."""
    return type(source).__module__.startswith("pandas.io.") and isinstance(source, Iterator)


def _read_chunks(source: Any) -> Iterator[_RowChunk]:
    if _is_pandas_reader(source):
        return chain.from_iterable(map(_read_pandas_chunks, source))
    if _is_instance(source, "pandas", "DataFrame", "Series"):
        return _read_pandas_chunks(source)
    if _is_instance(source, "polars", "LazyFrame"):
        return chain.from_iterable(map(_read_polars_chunks, source.collect_batches()))
    if _is_instance(source, "polars", "DataFrame", "Series"):
        return _read_polars_chunks(source)
    return _read_arrow_chunks(source)


def _slice_rows(source: Any, row_count: int) -> Iterator[Any]:
    return (source[start : start + _CHUNK_ROWS] for start in range(0, row_count, _CHUNK_ROWS))


def _read_pandas_chunks(source: Any) -> Iterator[_RowChunk]:
    if source.ndim == 1:
        for series in _slice_rows(source.iloc, len(source)):
            yield _RowChunk(None, [_convert_pandas_column(series)])
        return
    data_levels = _find_data_levels(source)
    for frame in _slice_rows(source.iloc, len(source)):
        columns = [*map(frame.index.get_level_values, data_levels), *(series for _, series in frame.items())]
        yield _RowChunk([*data_levels.values(), *frame.columns], list(map(_convert_pandas_column, columns)))


def _find_data_levels(frame: Any) -> dict[int, Hashable]:
    """Return the column name for each index level that has data, and not just row numbers or a copy of a column."""
    index = frame.index
    data_levels: dict[int, Hashable] = {}
    for level, name in enumerate(index.names):
        labels = index.get_level_values(level)
        if name is None:
            if index.nlevels > 1:
                data_levels[level] = f"level_{level}"
            elif labels.dtype.kind not in "iu":
                data_levels[level] = "index"
        elif name not in frame.columns or not labels.equals(sys.modules["pandas"].Index(frame[name])):
            data_levels[level] = name
    return data_levels


def _iter_pandas_objects(column: Any) -> Iterator[Any]:
    for rows in _slice_rows(getattr(column, "iloc", column), len(column)):
        yield from _RowChunk(None, [_convert_pandas_column(rows)]).to_lists()[0]


def _convert_pandas_column(column: Any) -> _Column:
    """Convert a Series or an Index. A missing value becomes None, except that NumPy's floats and objects keep NaN."""
    pandas = sys.modules["pandas"]
    if isinstance(column.array, pandas.arrays.ArrowExtensionArray):
        return _convert_arrow_column(column.array.__arrow_array__().combine_chunks(), column.name)
    if isinstance(column.dtype, np.dtype) and column.dtype.isnative and column.dtype.char in "?bBhHiIlqfdM":
        array = _to_scalar_array(pa.array(column.to_numpy()))
        if array is not None:
            return array
    objects: list[Any] = column.tolist()
    if not isinstance(column.dtype, np.dtype):
        objects = [None if is_missing else item for item, is_missing in zip(objects, column.isna(), strict=True)]
    if column.dtype.kind not in "mMO":
        return objects
    return [_convert_pandas_scalar(item, pandas) for item in objects]


def _convert_pandas_scalar(item: Any, pandas: Any) -> Any:
    """Return the standard library's equivalent of `item` if there is an exact one."""
    if item is pandas.NaT or item is pandas.NA:
        return None
    if isinstance(item, pandas.Timestamp) and not item.nanosecond and 1 <= item.year <= 9999:
        return item.to_pydatetime()
    if isinstance(item, pandas.Timedelta) and not item.nanoseconds:
        return item.to_pytimedelta()
    return item


def _read_polars_chunks(source: Any) -> Iterator[_RowChunk]:
    is_series = _is_instance(source, "polars", "Series")
    for rows in _slice_rows(source, len(source)):
        if is_series:
            yield _RowChunk(None, [_convert_polars_column(rows)])
        else:
            yield _RowChunk(rows.columns, list(map(_convert_polars_column, rows.get_columns())))


def _convert_polars_column(series: Any) -> _Column:
    # Arrow has no type for objects or 128-bit integers. All else goes through Arrow, as `to_list` drops nanoseconds.
    if series.dtype.base_type().__name__ in ("Object", "Int128", "UInt128"):
        return list(series.to_list())
    return _convert_arrow_column(series.to_arrow(), series.name)


def _read_arrow_chunks(source: Any) -> Iterator[_RowChunk]:
    if isinstance(source, pa.Array | pa.ChunkedArray):
        for array in source.chunks if isinstance(source, pa.ChunkedArray) else [source]:
            for rows in _slice_rows(array, len(array)):
                yield _RowChunk(None, [_convert_arrow_column(rows, "values")])
        return
    if _is_instance(source, "pyarrow.dataset", "Dataset", "Scanner"):
        batches = source.to_batches()
    elif hasattr(source, "__arrow_c_stream__"):
        batches = pa.RecordBatchReader.from_stream(source)
    else:
        yield from _read_arrow_chunks(pa.array(source))
        return
    for batch in batches:
        names = batch.schema.names
        for rows in _slice_rows(batch, len(batch)):
            yield _RowChunk(names, list(map(_convert_arrow_column, rows.columns, names, strict=True)))


def _to_scalar_array(column: pa.Array) -> pa.Array | None:
    """Return `column` in the engine's type for its values, or None unless each is certain to be a Python scalar."""
    import pyarrow.compute as pc  # A job without a table input does not need it.

    data_type = column.type
    if pa.types.is_decimal128(data_type):
        return column
    if data_type == pa.date32() or (pa.types.is_timestamp(data_type) and data_type.tz is None):
        try:
            column = column if data_type == pa.date32() else column.cast(pa.timestamp("us"))
            pc.min_max(column).as_py()
        except pa.ArrowInvalid, OverflowError, ValueError:  # Nanoseconds, or a year outside 1 to 9999.
            return None
        return column
    if pa.types.is_nested(data_type) or data_type == pa.uint64() or pa.types.is_fixed_size_binary(data_type):
        return None
    column = normalize_column(column)
    return column if column.type in _SCALAR_TYPES else None


def _convert_arrow_column(column: pa.Array, name: Hashable) -> _Column:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    array = _to_scalar_array(column)
    if array is not None:
        return array
    try:
        return arrow_to_list(column)
    except NonRetryableError:
        if pa.types.is_duration(column.type) or (pa.types.is_timestamp(column.type) and column.type.tz is None):
            return list(map(_convert_numpy_time, column.to_numpy(zero_copy_only=False)))
        raise ValidationError(
            f"the input column {name!r} ({column.type}) has a value that no Python type can represent, such as a "
            "time with nanoseconds or a year past 9999. Cast the column to microseconds, integers or strings"
        ) from None


def _convert_numpy_time(value: Any) -> Any:
    """Return the standard library's equivalent of `value` if there is an exact one, and None for NaT."""
    rounded_value = value.astype(f"{value.dtype.kind}8[us]") if np.datetime_data(value.dtype)[0] == "ns" else value
    item = rounded_value.item()
    return item if item is None or (rounded_value == value and type(item) is not int) else value
