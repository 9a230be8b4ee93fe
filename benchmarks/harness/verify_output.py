"""Digests of an engine's output, for comparing engines."""

import zlib
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path


def compute_line_digest(output_path: Path) -> int:
    """Return a checksum of the output's lines that ignores their order and their files."""
    checksum = 0
    for part in output_path.glob("part-*") if output_path.is_dir() else [output_path]:
        with part.open("rb") as lines:
            checksum += sum(map(zlib.crc32, lines))
    return checksum


def compute_bytes_digest(output_path: Path) -> int:
    """Return a checksum of the parts, joined in order."""
    checksum = 0
    for part in sorted(output_path.glob("part-*")):
        checksum = zlib.crc32(part.read_bytes(), checksum)
    return checksum


def compute_csv_digest(output_path: Path) -> int:
    """Return the line digest without each part's header."""
    checksum = compute_line_digest(output_path)
    for part in output_path.glob("part-*"):
        with part.open("rb") as lines:
            checksum -= zlib.crc32(lines.readline())
    return checksum


def compute_parquet_digest(output_path: Path) -> tuple:
    """Return the row count and a hash of the rows, with their partition columns."""
    import duckdb

    table = "read_parquet($1, hive_partitioning=true)"
    return duckdb.execute(f"select count(*), sum(hash(t)) from {table} t", [f"{output_path}/*/*/*.parquet"]).fetchone()


def compute_ranks_digest(output_path: Path) -> str:
    """Return a digest of `name TAB number` lines, rounded so that the order of summation does not matter."""
    checksum = 0.0
    for part in output_path.glob("part-*"):
        with part.open("rb") as lines:
            checksum += sum(zlib.crc32(name) * float(rank) for name, rank in map(bytes.split, lines))
    return f"{checksum:.7e}"


def is_in_key_order(output_path: Path, parse_key: Callable[[bytes], object] = bytes) -> bool:
    def iter_keys():
        for part in sorted(output_path.glob("part-*")):
            with part.open("rb") as lines:
                yield from (parse_key(line.partition(b"\t")[0]) for line in lines)

    return all(previous_key <= key for previous_key, key in pairwise(iter_keys()))
