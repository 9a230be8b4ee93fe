"""JSON Lines, CSV and Parquet. Writers are timed on Arrow columns, and on pickled dicts."""

import pickle
from functools import cache, partial
from itertools import cycle, islice

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from format_cases import read_splits, write_part
from mapfold import Batch
from mapfold.formats.registry import resolve_input_format, resolve_output_format

ROW_BYTES = 100
BATCH_ROWS = 8192
DISTINCT_MEGABYTES = 30  # Batches then repeat, at a distance larger than a row group.


def generate_table(megabytes: float) -> pa.Table:
    rng = np.random.default_rng(0)
    row_count = int(megabytes * 1e6 / ROW_BYTES)

    def generate_text_column(prefix: str, choice_count: int) -> pa.Array:
        return pc.binary_join_element_wise(
            prefix, pa.array(rng.integers(choice_count, size=row_count)).cast(pa.string()), ""
        )

    return pa.table(
        {
            "id": np.arange(row_count),
            "user": generate_text_column("user-", 10**6),
            "url": generate_text_column("https://example.org/catalogue/item/", 10**9),
            "place": generate_text_column("Springfield, district ", 1000),
            "price": rng.integers(10**5, size=row_count) / 100,
        }
    )


@cache
def generate_distinct_batches(as_dicts: bool) -> list[Batch]:
    structs = [rows.to_struct_array() for rows in generate_table(DISTINCT_MEGABYTES).to_batches(BATCH_ROWS)]
    return [Batch.from_columns(None, rows.to_pylist() if as_dicts else rows) for rows in structs]


def generate_batches(megabytes: float, as_dicts: bool = False) -> list[Batch]:
    return list(islice(cycle(generate_distinct_batches(as_dicts)), int(megabytes * 1e6 / ROW_BYTES / BATCH_ROWS) + 1))


def read_jsonl_baseline(path) -> int:
    decode_lines = msgspec.json.Decoder().decode_lines
    row_count = 0
    with open(path, "rb") as file:
        while block := file.read(1 << 18) + file.readline():
            row_count += len(decode_lines(block))
    return row_count


def read_csv_baseline(path) -> int:
    convert_options = csv.ConvertOptions(column_types=dict.fromkeys(generate_table(0).column_names, pa.string()))
    options = csv.ReadOptions(use_threads=False), csv.ParseOptions(newlines_in_values=True), convert_options
    return sum(map(len, csv.open_csv(path, *options)))


def read_parquet_baseline(path) -> int:
    """Read `path` with the checks that Mapfold makes: page checksums and UTF-8 validation."""
    row_count = 0
    for rows in pq.ParquetFile(path, page_checksum_verification=True).iter_batches(BATCH_ROWS, use_threads=False):
        rows.validate(full=True)
        row_count += len(rows)
    return row_count


def prepare_read(format_name, run_baseline, directory, megabytes):
    write_part(resolve_output_format(format_name), directory, generate_batches(megabytes))
    path = str(directory / f"part-r-00000.{format_name}")
    run_baseline(path)  # Writing evicts a part from the page cache, so read the file once first.
    return (
        lambda output_path: read_splits(resolve_input_format(format_name), path),
        lambda output_path: run_baseline(path),
    )


def prepare_write(format_name, as_dicts, directory, megabytes):
    schema = generate_table(0).schema
    batches = generate_batches(megabytes, as_dicts)

    def convert_to_dicts(batch):  # The worst case, with pickled dicts, which the baseline unpickles too.
        return list(map(pickle.loads, batch.values.to_pylist())) if as_dicts else batch.values.to_pylist()

    def run_baseline(output_path):
        if format_name == "jsonl":
            with open(output_path / "peer", "wb") as file:
                file.writelines(map(msgspec.json.Encoder().encode_lines, map(convert_to_dicts, batches)))
            return sum(map(len, batches))
        with (csv.CSVWriter if format_name == "csv" else pq.ParquetWriter)(str(output_path / "peer"), schema) as writer:
            for batch in batches:
                rows = pa.array(convert_to_dicts(batch), pa.struct(schema)) if as_dicts else batch.values
                writer.write_batch(pa.RecordBatch.from_struct_array(rows))
        return sum(map(len, batches))

    return lambda output_path: write_part(resolve_output_format(format_name), output_path, batches), run_baseline


CASES = {}
for name, run_baseline in {
    "jsonl": read_jsonl_baseline,
    "csv": read_csv_baseline,
    "parquet": read_parquet_baseline,
}.items():
    CASES[f"read-{name}"] = partial(prepare_read, name, run_baseline)
    CASES[f"write-{name}"] = partial(prepare_write, name, False)
    CASES[f"write-{name}-dicts"] = partial(prepare_write, name, True)
