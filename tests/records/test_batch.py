"""The validation of a batch, which keeps kernels within its arrays, and its division into slices."""

import pyarrow as pa
import pytest

from mapfold.errors import RowError
from mapfold.records.batch import ROW_OVERHEAD_BYTES, Batch
from mapfold.shuffle.keyed_batch import KeyedBatch


@pytest.mark.parametrize("batch_class", [Batch, KeyedBatch])
def test_columns_of_different_lengths_are_rejected(batch_class):
    with pytest.raises(RowError, match="differ in length: 2 and 1"):
        batch_class(pa.array([b"a", b"b"]), pa.array([1]))


@pytest.mark.parametrize("limit_bytes", [100, 20_000])
def test_slices_contain_each_row_once_and_respect_the_limit(limit_bytes):
    batch = Batch.from_columns(list(range(1000)), 1)
    first_rows, slices = zip(*batch.split_by_size(limit_bytes), strict=True)
    assert [pair for batch_slice in slices for pair in batch_slice] == list(batch)
    assert list(first_rows) == [batch_slice.keys[0].as_py() for batch_slice in slices]
    assert max(map(len, slices)) <= limit_bytes // (16 + ROW_OVERHEAD_BYTES) + 1
