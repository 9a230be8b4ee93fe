"""A sorted run with a two-level index has the same segments as one with a flat index."""

import random

import pyarrow as pa

from mapfold.shuffle import run_index
from mapfold.shuffle.run_metadata import KeyRange
from mapfold.shuffle.sorted_block import SortedBlock
from mapfold.shuffle.sorted_runs import find_segment, write_run


def test_a_paged_index_selects_the_same_blocks_as_a_flat_one(tmp_path, monkeypatch):
    rng = random.Random(3)
    entries = sorted((rng.choice([0, 1, 3]), bytes([rng.randrange(20)])) for _ in range(100))
    blocks = [
        (partition, SortedBlock.from_columns({"group": pa.array([key]), "values": pa.array([0])}, 1))
        for partition, key in entries
    ]
    flat_run = write_run(tmp_path / "flat", blocks, {})
    for page_size in 1, 7, 50:
        monkeypatch.setattr(run_index, "ENTRIES_PER_PAGE", page_size)
        paged_run = write_run(tmp_path / f"paged-{page_size}", blocks, {})
        assert paged_run.index_offset > flat_run.index_offset
        for _ in range(60):
            low, high = (rng.choice([b"", bytes([rng.randrange(21)])]) for _ in range(2))
            key_range = KeyRange(rng.randrange(5), low, rng.choice([high, None]))
            assert find_segment(paged_run, key_range)[1:] == find_segment(flat_run, key_range)[1:]
