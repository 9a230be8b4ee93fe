"""JSON Lines, CSV and Parquet yield the same rows at any split size, or an error with the file and offset."""

import csv
import gzip
import io
import math
import random
from contextlib import closing
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import SPLIT_SIZE
from mapfold import Configuration, Job, batch
from mapfold.errors import InputError, NonRetryableError
from mapfold.formats.tables import csv_scanner
from mapfold.formats.tables.csv_dialect import CsvDialect
from mapfold.formats.tables.csv_input import CsvInputFormat
from mapfold.formats.tables.jsonl import JsonLinesInputFormat
from mapfold.formats.tables.parquet import ParquetInputFormat

CSV = CsvInputFormat()
JSONL = JsonLinesInputFormat()
PARQUET = ParquetInputFormat()
COMMA = CsvDialect(",")
ENCODING = "mapfold.input.encoding"
ERRORS = "mapfold.input.errors"


def read_records(input_format, path, split_bytes=1 << 30, conf=None, batch_bytes=1 << 20):
    """Return the (offset, row) records of all splits of `path`."""
    conf = Configuration({SPLIT_SIZE: split_bytes, **(conf or {})})
    records = []
    for split in input_format.splits([str(path)], conf):
        with closing(input_format.reader(split, conf)) as reader:
            records += [record for record_batch in reader.batches(batch_bytes) for record in record_batch]
    return records


def read_rows(*args, **options):
    return [row for _, row in read_records(*args, **options)]


def assert_input_error(input_format, path, error_pattern, **options):
    """Assert that reading `path` raises an `InputError` that matches `error_pattern`, and return its offset."""
    with pytest.raises(InputError, match=error_pattern) as exc_info:
        read_records(input_format, path, **options)
    assert exc_info.value.file == str(path)
    return exc_info.value.offset


@pytest.mark.slow
@settings(max_examples=60)
@given(
    table=st.lists(st.tuples(*[st.text('a,"\r\n§\ufeff', max_size=4)] * 2), max_size=6),
    delimiter=st.sampled_from(",§"),
    line_terminator=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    split_bytes=st.integers(1, 12),
)
def test_csv_rows_and_offsets_round_trip_at_any_split_size(write_file, table, delimiter, line_terminator, split_bytes):
    content = f"x{delimiter}y".encode()
    expected = []
    for row in table:
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter).writerow(row)
        content += line_terminator.encode()
        expected.append((len(content), dict(zip("xy", row, strict=True))))
        content += line.getvalue()[:-2].encode()
    assert (
        read_records(CsvInputFormat(delimiter, quote='"'), write_file(content), split_bytes, batch_bytes=split_bytes)
        == expected
    )


@pytest.mark.parametrize("case_count", [400, pytest.param(1500, marks=pytest.mark.slow)])
def test_row_boundaries_and_errors_match_the_csv_module(monkeypatch, case_count):
    monkeypatch.setattr(csv_scanner, "_SEARCH_BYTES", 3)
    rng = random.Random(0)
    scanner = csv_scanner.CsvRowScanner(COMMA, 100)
    valid_case_count = 0

    def scan_rows(data, split_bytes):
        read_bytes = rng.choice([4, 30])
        blocks = list(scanner.scan_rows(io.BytesIO(data), 0, b"", 0, split_bytes, read_bytes))
        for start in range(split_bytes, len(data), split_bytes):
            blocks += scanner.scan_split(io.BytesIO(data), 0, start, start + split_bytes, read_bytes)
        lines = [
            block.data[row_start:row_stop].decode()
            for block in blocks
            for row_start, row_stop in zip(block.starts, block.stops, strict=True)
        ]
        return [COMMA.split_fields(line) for line in lines]

    for _ in range(case_count):
        content = "".join(rng.choices('a,"\n', k=rng.randrange(20)))
        split_bytes = rng.randint(1, 8)
        try:
            expected = [row for row in csv.reader(io.StringIO(content, newline=""), strict=True) if row]
        except csv.Error:
            with pytest.raises(InputError):
                scan_rows(content.encode(), split_bytes)
        else:
            assert scan_rows(content.encode(), split_bytes) == expected
            valid_case_count += 1
    assert valid_case_count > 100


def test_lookback_in_unquoted_csv_is_bounded_by_the_multiline_limit():
    class SeekTrackingFile(io.BytesIO):
        min_offset = math.inf

        def seek(self, position):
            self.min_offset = min(self.min_offset, position)
            return super().seek(position)

    file = SeekTrackingFile(b"a,b\n" * 250_000)
    [block] = csv_scanner.CsvRowScanner(COMMA, 1000).scan_split(file, 0, 900_000, 900_008, 100)
    assert list(block.starts + block.position) == [900_000, 900_004] and file.min_offset > 800_000


@pytest.mark.parametrize(
    ("content", "conf"),
    [
        (b'\xef\xbb\xbf\r\nn,s\r\n\r\n007,\xc3\xa9\r\n  \r\nNA,5" disk', {}),
        ('sep=;\nn;s\n007;é\nNA;5" disk\n', {}),
        (
            'A "title\n\nn\ts\n007\té\nNA\t5" disk\n',
            {"mapfold.csv.input.skip": 1, "mapfold.csv.input.delimiter": "tab"},
        ),
        ('007||é\nNA||"5"" disk"', {"mapfold.csv.input.names": "n,s", "mapfold.csv.input.delimiter": "||"}),
        ('n,s\n007,é\nNA,5" disk\n'.encode("cp1252"), {ENCODING: "cp1252"}),
        ('n,s\n007,é\nNA,5" disk\n'.encode("utf-16"), {ENCODING: "utf-16"}),
    ],
)
def test_common_csv_variants_yield_the_same_rows(write_file, content, conf):
    path = write_file(content)
    expected = [{"n": "007", "s": "é"}, {"n": "NA", "s": '5" disk'}]
    assert read_rows(CSV, path, conf=conf) == read_rows(CSV, path, 5, conf) == expected
    assert read_rows(CSV, write_file(gzip.compress(path.read_bytes()), "in.csv.gz"), 5, conf) == expected


@pytest.mark.parametrize(
    ("content", "error_pattern", "offset"),
    [
        ("a,b\n1,2\n3\n", "has 1 field", 8),
        ("a,b\n1,2\n3,4,5\n", "has 3 field", 8),
        ('a,b\n1,2\n3,"x\n4,5\n', "never closed", 8),
        ('a,b\n1,"x\n2,"y"\n', "text after its end", 4),
        ('a,b\n1,"' + "x\n" * 30 + '"\n', "multiline.maxlength", 4),
        ("a,b,a\n1,2,3\n", "'a' 2 times", 0),
        ("a;b, c\n1;2,5\n", "csv.input.delimiter", 0),
        ('"a"\t"b"\n1\t2\n', "csv.input.delimiter", 0),
        ("a, b\n1, 2\n", "delimited by ', '", 0),
        ("Sales\na,b\n1,2\n", "csv.input.skip", 6),
        ("Sales\ncity;n\nOslo;3\n", "delimited by ';'.*csv.input.skip", 0),
        ("Sales\n\nJanuary\ncity\tn\nOslo\t3\n", "csv.input.skip", 0),
        ("Sales,,Jan\na,b,c\n1,2,3\n", "no name", 0),
        ("a,b\n1,2\n\ufeffb,a\n3,4\n", "another order", 8),
        ("Sales,\na,b\n1,2\n", "csv.input.skip", 0),
        (b"a,b\n1,\xe9\n", ENCODING, 6),
        ("a,b\n".encode("utf-16-le"), ENCODING, 0),
    ],
)
def test_invalid_csv_is_rejected_with_cause_and_offset(write_file, content, error_pattern, offset):
    conf = {"mapfold.csv.input.multiline.maxlength": 40}
    assert {
        assert_input_error(CSV, write_file(content), error_pattern, split_bytes=split_bytes, conf=conf)
        for split_bytes in (3, 1000)
    } == {offset}


def test_csv_has_types_only_where_they_are_declared(write_file):
    path = write_file("n,d,s\n1,2024-02-29,1\n,,\n")
    expected = [{"n": 1, "d": date(2024, 2, 29), "s": "1"}, {"n": None, "d": None, "s": ""}]
    assert read_rows(CSV, path, conf={"mapfold.input.types": "n:int,d:date"}) == expected
    assert assert_input_error(CsvInputFormat(types={"n": int}), write_file("n\n1\n2\n2.5\n3\n"), "'n'.*2.5") == 6
    assert_input_error(CsvInputFormat(types={"m": int}), path, "declared for 'm'")


def test_csv_numbers_are_decimal_and_in_range(write_file):
    typed_format = CsvInputFormat(types={"n": int, "x": float})
    assert read_rows(typed_format, write_file("n,x\n+5,-inf\n")) == [{"n": 5, "x": -math.inf}]
    for row in "0x10,1", "0XFFFFFFFFFFFFFFFF,1", "+-5,1", "1,1e400":
        assert assert_input_error(typed_format, write_file(f"n,x\n1,inf\n{row}\n"), "in the column") == 10


def test_concatenated_csv_files_yield_only_data_rows(write_file):
    path = write_file('\ufeff"a",b\n1,2\n' * 3)
    assert read_rows(CSV, path) == read_rows(CSV, path, 5) == [{"a": "1", "b": "2"}] * 3
    assert read_rows(CsvInputFormat(","), write_file("a\nx;y\n")) == [{"a": "x;y"}]
    with pytest.raises(ValueError, match="cp1252"):
        read_rows(CSV, write_file("\ufeffa,b\n1,é\n"), conf={ENCODING: "cp1252"})


@pytest.mark.parametrize(("input_format", "content"), [(CSV, "t\n%s\n"), (JSONL, '{"t":"%s"}\n')])
def test_zoned_type_parses_timestamps_with_an_offset(write_file, input_format, content):
    path = write_file(content % "2024-01-01T11:00:00+01:00")
    assert read_rows(input_format, path, conf={"mapfold.input.types": "t:zoned"}) == [
        {"t": datetime(2024, 1, 1, 10, tzinfo=UTC)}
    ]
    assert_input_error(input_format, path, "`zoned`", conf={"mapfold.input.types": "t:datetime"})


def test_parquet_times_outside_python_range_fail_or_are_read_as_text(tmp_path):
    path = tmp_path / "in.parquet"
    setting = "mapfold.parquet.input.times.as.text"
    pq.write_table(pa.table({"n": [1], "d": pa.array([3_000_000], pa.date32())}), path)
    with pytest.raises(NonRetryableError, match=f"column 'd'.*{setting}"):
        read_rows(PARQUET, path)
    assert read_rows(PARQUET, path, conf={setting: True}) == [{"n": 1, "d": "10183-09-21"}]
    pq.write_table(pa.table({"t": pa.array([[1]], pa.list_(pa.timestamp("ns")))}), path)
    assert read_rows(PARQUET, path, conf={setting: True}) == [{"t": ["1970-01-01 00:00:00.000000001"]}]


def test_csv_supports_surrogateescape_numeric_names_and_empty_files(write_file):
    assert read_rows(CSV, write_file(b"a,b\n1,\xe9\n"), conf={ERRORS: "surrogateescape"}) == [{"a": "1", "b": "\udce9"}]
    assert read_rows(CSV, write_file("0,1\na,b\n")) == [{"0": "a", "1": "b"}]
    assert read_rows(CSV, write_file("")) == read_rows(CSV, write_file("a,b")) == []


def test_json_lines_keep_their_values_and_offsets(write_file):
    content = b'\xef\xbb\xbf{"n":123456789012345678901234567890}\r\n\r\n \n[1.0]\n-Infinity\nnull'
    expected = [(0, {"n": 123456789012345678901234567890}), (45, [1.0]), (51, -math.inf), (61, None)]
    for path in write_file(content), write_file(gzip.compress(content), "in.jsonl.gz"):
        assert read_records(JSONL, path) == read_records(JSONL, path, 7) == expected
    assert read_rows(JSONL, write_file('[{"a":1}]\n[{"a":2}]\n'), 3) == [[{"a": 1}], [{"a": 2}]]


@pytest.mark.parametrize(
    ("content", "error_pattern", "offset"),
    [
        ('{\n  "a": 1\n}\n', "pretty-printed", 0),
        ('[{"a": 1},\n{"a": 2}]\n', "an array", 0),
        ('\n[{"a": 1}, {"a": 2}]\n', "one JSON array", 1),
        ('1\n{"a": "cut', "not JSON", 2),
        ("1\n2 3\n", "not JSON", 2),
        ("1\n1e999\n", "range of a float", 2),
        pytest.param("1\n" + "[" * 1_000_000, "nested", 2, id="deep"),
    ],
)
def test_invalid_json_lines_are_rejected_with_cause_and_offset(write_file, content, error_pattern, offset):
    assert assert_input_error(JSONL, write_file(content), error_pattern) == offset


def test_declared_json_fields_are_checked(write_file):
    typed_format = JsonLinesInputFormat({"x": float, "d": date, "t": pa.list_(pa.string())})
    path = write_file('{"x":1,"d":"2024-01-02","t":["a"],"other":0}\n{"x":2.5}\n')
    assert read_rows(typed_format, path) == [
        {"x": 1.0, "d": date(2024, 1, 2), "t": ["a"]},
        {"x": 2.5, "d": None, "t": None},
    ]
    assert assert_input_error(JsonLinesInputFormat({"x": int}), path, "'x'.*2.5") == 45


def test_parquet_rows_are_numbered_and_each_row_group_is_read_once(tmp_path):
    table = pa.table(
        {"n": range(50), "deep": [{"tags": ["a"] * (number % 3)} for number in range(50)], "s": ["x"] * 50}
    )
    path = tmp_path / "in"
    pq.write_table(table, path, row_group_size=7)
    for split_bytes in 200, 1500, 1 << 20:
        assert read_records(PARQUET, path, split_bytes, batch_bytes=100) == list(enumerate(table.to_pylist()))
    assert list(read_rows(ParquetInputFormat(["s", "n"]), path)[1].items()) == [("s", "x"), ("n", 1)]
    assert_input_error(ParquetInputFormat(["m"]), path, "no columns named 'm'")


def test_parquet_batches_stay_small_when_a_long_value_repeats(tmp_path):
    path = tmp_path / "in"
    pq.write_table(pa.table({"s": ["x" * 10_000] * 1000}), path)
    [input_split] = PARQUET.splits([str(path)], Configuration())
    with closing(PARQUET.reader(input_split, Configuration())) as reader:
        assert max(record_batch.size_bytes for record_batch in reader.batches(100_000)) < 200_000


@pytest.mark.parametrize("name", ["0", "blob"])
def test_bytes_in_parquet_are_never_unpickled(inline_backend, tmp_path, name):
    pickle_bytes = b"\x80\x05K\x07."
    path = tmp_path / "in"
    pq.write_table(pa.table({name: pa.array([pickle_bytes], pa.large_binary())}), path)
    for reducers in 0, 1:
        result = Job(input_format="parquet", output_format="parquet", reducers=reducers).run(path, f"{path}{reducers}")
        assert list(result.read()) == [(None, {name: pickle_bytes})]


def test_corrupt_parquet_is_rejected(write_file, tmp_path):
    path = tmp_path / "in"
    pq.write_table(pa.table({"n": range(1000)}), path, write_page_checksum=True)
    file_bytes = path.read_bytes()
    for content in (
        b"",
        b"a,b\n1,2\n",
        file_bytes[:-20],
        file_bytes[:500] + bytes([file_bytes[500] ^ 1]) + file_bytes[501:],
    ):
        assert_input_error(PARQUET, write_file(content), "not Parquet, or is truncated or corrupt")


@pytest.mark.parametrize("format_name", ["csv", "jsonl", "parquet"])
def test_batch_mappers_receive_rows_as_a_struct(inline_backend, write_file, tmp_path, format_name):
    pq.write_table(pa.table({"k": ["a"], "n": [2]}), tmp_path / "parquet")
    write_file("k,n\na,2\n", "csv")
    write_file('{"k":"a","n":2}', "jsonl")
    mapper = batch(lambda positions, table: (table.field("k"), table.field("n")))
    job = Job(mapper=mapper, input_format=format_name, conf={"mapfold.input.types": "k:str,n:int"})
    assert list(job.run(tmp_path / format_name).read()) == [("a", 2)]


def test_quote_handling_is_independent_of_the_offset_in_a_block():
    def scan_rows(data):
        blocks = csv_scanner.CsvRowScanner(COMMA, 1000).scan_rows(io.BytesIO(data), 0, b"", 0, len(data), 1000)
        return [
            block.data[row_start:row_stop]
            for block in blocks
            for row_start, row_stop in zip(block.starts, block.stops, strict=True)
        ]

    for width in range(1, 140):
        padding = b"x" * width
        for row in padding + b',"a\nb"', b'"' + padding + b'\n"""', padding + b'"a,"\n,"', padding + b',"a"':
            assert scan_rows(row + b"\r\nz\n") == [row, b"z"]
        with pytest.raises(InputError, match="text after its end"):
            scan_rows(b'"' + padding + b'"b\nz\n')


@pytest.mark.parametrize("content", [b"{}{}\n{}\n", b'{}{"a":[{}\n{}]}\n', b'{}{"a":"}\n{"}\n', b'{}{"a":\n{}}\n'])
def test_json_values_that_share_or_span_lines_are_rejected(write_file, content):
    with pytest.raises(InputError, match="not JSON"):
        read_records(JsonLinesInputFormat(), write_file(content))
