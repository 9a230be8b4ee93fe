"""`BatchFile` stores batches for random access, and its footer lists their offsets."""

import pytest

from mapfold.records.batch import Batch
from mapfold.records.batch_file import BatchFile
from mapfold.records.batch_footer import read_footer
from mapfold.records.scratch_files import CorruptBlockError

BATCHES = [Batch.from_columns(["a", "b"], 1), Batch.from_columns([(1, 2.5)], "text")]


def test_appends_and_reads_can_be_interleaved(tmp_path):
    with BatchFile.create_temporary(tmp_path) as batch_file:
        for batch in BATCHES * 2:
            batch_file.append_batch(batch)
            assert batch_file.read_batch(0) == BATCHES[0]
        assert [batch_file.read_batch(index) for index in range(4)] == BATCHES * 2
    assert not list(tmp_path.iterdir())


def test_footer_lists_the_offsets_unless_the_file_is_truncated(tmp_path):
    path = tmp_path / "batches"
    with BatchFile.create(path) as batch_file:
        for batch in BATCHES:
            batch_file.append_batch(batch)
        batch_file.write_footer()
    with open(path, "r+b") as file:
        assert read_footer(file) == [*batch_file.offsets, batch_file.size_bytes]
        file.truncate(path.stat().st_size - 20)
        with pytest.raises(CorruptBlockError):
            read_footer(file)
