"""A deterministic stratified sample of a stream of rows."""

import numpy as np
import numpy.typing as npt

from mapfold.kernels.hash_table import mix_words
from mapfold.native.intrinsics import multiply_high
from mapfold.native.language import Array, int64, kernel


def sample_rows(first_row: int, row_count: int, stride: int) -> npt.NDArray[np.int64]:
    """Return the sampled rows among the `row_count` rows of a stream from `first_row`, relative to `first_row`.

    Each window of `stride` rows has one sampled row. Its position is pseudorandom, so that periodic input is no bias.

    >>> len(sample_rows(0, 1000, 10))
    100
    """
    rows = np.empty(row_count // stride + 2, np.int64)
    return rows[: _write_sampled_rows(first_row, row_count, stride, rows)]


@kernel
def _write_sampled_rows(first_row: int, row_count: int, stride: int, rows: Array[int64]) -> int:
    """Write the result of `sample_rows(first_row, row_count, stride)` to `rows`, and return its length."""
    sample_count = 0
    for window in range(first_row // stride, (first_row + row_count) // stride + 1):
        row = window * stride + multiply_high(mix_words(mix_words(window, stride), stride), stride) - first_row
        if 0 <= row < row_count:
            rows[sample_count] = row
            sample_count += 1
    return sample_count
