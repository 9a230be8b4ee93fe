"""Estimate a map task's most frequent keys from a sample of bounded size."""

from collections import Counter

import pyarrow as pa

from mapfold.errors import truncated_repr
from mapfold.kernels.sampling import sample_rows
from mapfold.records.columns import concat_columns, to_list
from mapfold.shuffle.chunked_column import create_chunked_column

_MAX_SAMPLE_BYTES = 1 << 18
_ROW_OVERHEAD_BYTES = 56
_DOWNSAMPLING_FACTOR = 4
_HOT_KEY_COUNT = 10
# In a downsampled sample, fewer occurrences of a key are not significant.
_MIN_SIGNIFICANT_COUNT = 3
# Up to this many rows, slicing is faster than the calls of a gather.
_MAX_SLICED_ROW_COUNT = 64


class HotKeySampler:
    """Samples one in every `stride` keys, and increases the stride whenever the sample is full."""

    def __init__(self) -> None:
        self._stride = 1
        self._key_count = 0
        self._sample_bytes = 0
        self._sampled_columns: list[pa.Array] = []

    @property
    def is_downsampled(self) -> bool:
        return self._stride > 1

    def add_keys(self, keys: pa.Array) -> None:
        """Sample `keys`, which follow those of the previous call."""
        size_bytes = keys.nbytes + len(keys) * _ROW_OVERHEAD_BYTES
        while self._sample_bytes + size_bytes // self._stride > _MAX_SAMPLE_BYTES:
            self._downsample_keys()
        self._sample_keys(keys, self._key_count, self._stride)
        self._key_count += len(keys)

    def get_hot_keys(self) -> tuple[tuple[str, int], ...]:
        """Return the repr and the estimated count of each of the most frequent keys."""
        key_counts = Counter(key for column in self._sampled_columns for key in to_list(column))
        min_count = _MIN_SIGNIFICANT_COUNT if self.is_downsampled else 1
        return tuple(
            (truncated_repr(key), count * self._stride)
            for key, count in key_counts.most_common(_HOT_KEY_COUNT)
            if count >= min_count
        )

    def _downsample_keys(self) -> None:
        columns = self._sampled_columns
        self._sampled_columns = []
        self._sample_bytes = 0
        self._stride *= _DOWNSAMPLING_FACTOR
        if columns:
            # The position differs in each round, so that an oversized key cannot survive every round.
            self._sample_keys(concat_columns(columns), self._stride, _DOWNSAMPLING_FACTOR)

    def _sample_keys(self, keys: pa.Array, first_row: int, stride: int) -> None:
        """Add one in `stride` of `keys` to the sample. `first_row` is their position in the stream."""
        rows = sample_rows(first_row, len(keys), stride)
        if len(rows) > _MAX_SLICED_ROW_COUNT:
            sampled_keys = create_chunked_column([keys]).gather_rows(rows)
        elif len(rows):
            sampled_keys = pa.concat_arrays([keys.slice(row, 1) for row in rows.tolist()])
        else:
            return
        self._sampled_columns.append(sampled_keys)
        self._sample_bytes += sampled_keys.nbytes + len(rows) * _ROW_OVERHEAD_BYTES
