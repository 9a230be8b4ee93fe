"""`max_file_size` bounds every file, and the files are complete and in record order."""

import random

import duckdb
import pytest

from mapfold import Batch, ByKeyOutputFormat, Configuration, Input, Job, Mapper
from mapfold.errors import RowError, ValidationError
from mapfold.formats.compression import apply_file_options
from mapfold.formats.hadoop.map_file import MapFileOutputFormat
from mapfold.formats.registry import resolve_output_format
from mapfold.formats.tables.csv_output import CsvOutputFormat
from mapfold.formats.text.output import TextOutputFormat

LIMIT_BYTES = 8000
PAIRS = [(f"{index:04}", random.Random(index).randbytes(index % 40 + 1).hex()) for index in range(1500)]


def write_files(directory, format_name, pairs, compression=None):
    """Write `pairs` as one part, check that they read back in order, and return the sizes of its files."""
    output_format = resolve_output_format(format_name)
    output_format = apply_file_options(output_format, compression=compression, max_file_size=LIMIT_BYTES)
    conf = Configuration()
    writer = output_format.writer(directory / "part-r-00000", conf)
    for start in range(0, len(pairs), 400):
        writer.write_batch(Batch.from_columns(*map(list, zip(*pairs[start : start + 400], strict=True))))
    writer.close()
    assert list(output_format.read(str(directory), ["part-r-00000"], conf)) == pairs
    return [path.stat().st_size for path in sorted(directory.iterdir())]


@pytest.mark.parametrize("compression", ["none", "zstd"])
@pytest.mark.parametrize("format_name", ["text", "jsonl", "csv", "parquet", "sequencefile"])
def test_files_are_nearly_full_and_within_the_limit(tmp_path, format_name, compression):
    sizes = write_files(tmp_path, format_name, PAIRS, compression)
    assert max(sizes) <= LIMIT_BYTES
    assert min(sizes[:-1]) > 0.75 * LIMIT_BYTES


def test_limit_holds_when_compressibility_changes(tmp_path):
    repetitive_pairs = [("a", "b" * 500)] * 1000
    assert max(write_files(tmp_path, "text", (repetitive_pairs + PAIRS) * 2, "gzip")) <= LIMIT_BYTES


def test_record_over_the_limit_gets_its_own_file(tmp_path):
    sizes = write_files(tmp_path, "text", [*PAIRS[:500], ("a", "b" * 20_000), *PAIRS[:500]])
    assert [size for size in sizes if size > LIMIT_BYTES] == [20_003]


def test_part_without_records_is_one_empty_file(tmp_path):
    assert write_files(tmp_path, "text", []) == [0]


def test_row_error_has_the_index_in_the_callers_batch(tmp_path):
    with pytest.raises(RowError, match="line break") as error_info:
        write_files(tmp_path, "text", [*PAIRS[:799], ("a", "b\nc")])
    assert error_info.value.row == 399


@pytest.mark.slow
def test_partitioned_and_named_outputs_are_limited_and_overwritten(tmp_path, inline_backend):
    class CopyingMapper(Mapper):
        def map(self, key, value, context):
            context.write(int(key) % 2, {"id": int(key), "text": value})
            context.output("copy").write(key, value)

    output_directory = tmp_path / "out"
    for limit_bytes in 4000, LIMIT_BYTES:
        job = Job(
            mapper=CopyingMapper,
            reducers=0,
            output_format=ByKeyOutputFormat("csv", "parity", compression="zstd", max_file_size=limit_bytes),
            outputs={"copy": CsvOutputFormat(max_file_size=limit_bytes)},
        )
        result = job.run(Input(pairs=PAIRS), output_directory, overwrite=True)
    assert max(path.stat().st_size for path in output_directory.rglob("*") if path.is_file()) <= LIMIT_BYTES
    assert not list(output_directory.rglob(".*"))
    assert list(result.read("copy")) == PAIRS
    assert [int(row["id"]) for _, row in result.read()] == [*range(0, 1500, 2), *range(1, 1500, 2)]
    rows = duckdb.execute("SELECT id, text, parity FROM read_csv(?) ORDER BY id", [f"{output_directory}/*/*.zst"])
    assert rows.fetchall() == [(int(key), value, int(key) % 2) for key, value in PAIRS]


def test_invalid_limits_are_rejected_before_any_task(tmp_path):
    for max_file_size in 0, "large", -1:
        with pytest.raises(ValidationError, match="invalid max_file_size"):
            TextOutputFormat(max_file_size=max_file_size)
    with pytest.raises(ValidationError, match="NullOutputFormat does not take"):
        apply_file_options(resolve_output_format("null"), max_file_size="1m")
    with pytest.raises(ValidationError, match="MapFile output does not take"):
        Job(output_format=MapFileOutputFormat(max_file_size="1m")).run(Input(pairs=PAIRS), tmp_path / "out")
