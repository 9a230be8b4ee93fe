"""Convert between the codes of rows and the sizes or offsets of their groups."""

import numpy as np
import numpy.typing as npt

from mapfold.kernels.hash_table import CodeArray
from mapfold.native.language import Array, int32, int64, kernel


def expand_offsets(offsets: npt.NDArray[np.int64]) -> CodeArray:
    """Return the group index of each row, where group i has the rows from `offsets[i]` up to `offsets[i + 1]`.

    >>> expand_offsets(np.array([0, 1, 1, 3])).tolist()
    [0, 2, 2]
    """
    group_indices = np.empty(offsets[-1], np.int32)
    _write_group_indices(offsets, group_indices)
    return group_indices


@kernel
def _write_group_indices(offsets: Array[int64], group_indices: Array[int32]) -> None:
    """Write i to `group_indices` from `offsets[i]` up to `offsets[i + 1]`."""
    for group in range(len(offsets) - 1):
        for row in range(offsets[group], offsets[group + 1]):
            group_indices[row] = group


@kernel
def count_codes(codes: Array[int32], code_counts: Array[int64]) -> None:
    """Increment `counts[code]` for each of `codes`."""
    for code in codes:
        code_counts[code] += 1
