"""WARC, Avro, ORC, split bzip2 and `max_file_size`."""

import bz2
import gzip
import io
from functools import partial

import fastavro
import numpy as np
import pyarrow as pa
from fastwarc.warc import ArchiveIterator
from pyarrow import orc

from format_cases import read_splits, write_part
from format_cases.tables import BATCH_ROWS, generate_batches, generate_table
from mapfold import (
    AvroInputFormat,
    AvroOutputFormat,
    JsonLinesOutputFormat,
    OrcInputFormat,
    TextInputFormat,
    WarcInputFormat,
)
from mapfold.formats.avro.schema import build_avro_schema

PAGE_BYTES = 8000  # The average text of a page in Common Crawl.
DISTINCT_PAGE_COUNT = 500
HTTP_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nServer: nginx\r\nVary: Accept-Encoding\r\n\r\n"


def generate_pages() -> list[bytes]:
    words = np.random.default_rng(0).zipf(1.3, (DISTINCT_PAGE_COUNT, PAGE_BYTES // 2)) % 50_000
    return [b" ".join(b"w%x" % word for word in page)[:PAGE_BYTES] + b"\n" for page in words.tolist()]


def prepare_warc_read(name, directory, megabytes):
    has_http = ".wet" not in name
    record_type = (
        b"response\r\nContent-Type: application/http" if has_http else b"conversion\r\nContent-Type: text/plain"
    )
    records = []
    for index, page in enumerate(generate_pages()):
        block = HTTP_HEAD + page if has_http else page
        record = (
            b"WARC/1.0\r\nWARC-Type: %s\r\nWARC-Target-URI: https://example.org/%d\r\n"
            b"WARC-Date: 2026-01-02T03:04:05Z\r\nWARC-Record-ID: <urn:uuid:%032x>\r\n"
            b"Content-Length: %d\r\n\r\n%s\r\n\r\n"
        ) % (record_type, index, index, len(block), block)
        records.append(gzip.compress(record) if name.endswith(".gz") else record)
    path = directory / name
    path.write_bytes(b"".join(records) * round(megabytes * 1e6 / PAGE_BYTES / DISTINCT_PAGE_COUNT))

    def run_baseline(output_path):
        record_count = 0
        with open(path, "rb") as file:
            for record in ArchiveIterator(file, auto_decode="all"):
                row = {
                    "url": record.headers.get("WARC-Target-URI"),
                    "headers": record.headers.to_dict(),
                    "http_headers": record.http_headers.to_dict() if has_http else None,
                    "content": record.reader.read(),
                }
                record_count += bool(row)
        return record_count

    return lambda output_path: read_splits(WarcInputFormat(), str(path)), run_baseline


def prepare_avro_read(directory, megabytes):
    write_part(AvroOutputFormat(), directory, generate_batches(megabytes))
    path = str(directory / "part-r-00000.avro")

    def run_baseline(output_path):
        with open(path, "rb") as file:
            return sum(1 for _ in fastavro.reader(file))

    return lambda output_path: read_splits(AvroInputFormat(), path), run_baseline


def prepare_avro_write(directory, megabytes):
    batches = generate_batches(megabytes)
    schema = build_avro_schema(generate_table(0).schema)

    def run_baseline(output_path):
        with open(output_path / "peer", "wb") as file:
            rows = (row for batch in batches for row in batch.values.to_pylist())
            fastavro.writer(file, schema, rows, "snappy", 64_000)
        return sum(map(len, batches))

    return lambda output_path: write_part(AvroOutputFormat(), output_path, batches), run_baseline


def prepare_orc_read(directory, megabytes):
    path = str(directory / "table.orc")
    record_batches = [pa.RecordBatch.from_struct_array(batch.values) for batch in generate_batches(megabytes)]
    orc.write_table(pa.Table.from_batches(record_batches), path, compression="zstd")

    def run_baseline(output_path):
        row_count = 0
        for rows in orc.ORCFile(path).iter_batches(BATCH_ROWS):
            rows.validate(full=True)
            row_count += len(rows)
        return row_count

    return lambda output_path: read_splits(OrcInputFormat(), path), run_baseline


def prepare_bzip2_read(directory, megabytes):
    """Time two splits, one after the other, and the driver's search for the second."""
    text = b"".join(generate_pages())
    path = directory / "text.bz2"
    path.write_bytes(bz2.compress(text) * round(megabytes * 1e6 / len(text)))

    def run_baseline(output_path):
        with io.TextIOWrapper(bz2.open(path), "utf-8") as file:
            return sum(1 for _ in file)

    return lambda output_path: read_splits(TextInputFormat(), str(path), {"mapfold.workers": 2}), run_baseline


def prepare_limited_write(directory, megabytes):
    """Time `max_file_size` against the same writer without it."""
    batches = generate_batches(megabytes)
    return tuple(
        partial(write_part, JsonLinesOutputFormat(compression="zstd", max_file_size=max_file_size), batches=batches)
        for max_file_size in (int(megabytes * 1e5), None)
    )


CASES = {
    "read-warc": partial(prepare_warc_read, "a.warc"),
    "read-warc-gzip": partial(prepare_warc_read, "a.warc.gz"),
    "read-wet": partial(prepare_warc_read, "a.warc.wet"),
    "read-wet-gzip": partial(prepare_warc_read, "a.warc.wet.gz"),
    "read-avro": prepare_avro_read,
    "write-avro": prepare_avro_write,
    "read-orc": prepare_orc_read,
    "read-split-bzip2": prepare_bzip2_read,
    "write-max-file-size": prepare_limited_write,
}
