"""CSV from other programs yields its rows, or an error that names the option which resolves the ambiguity."""

import csv
import io
import random
import tracemalloc
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from mapfold import CsvInputFormat, CsvOutputFormat, Input, Job, batch
from mapfold.errors import InputError
from mapfold.formats.tables import csv_header_parser, csv_reader, csv_scanner
from mapfold.formats.tables.csv_dialect import CsvDialect
from table_reading import read_rows

SPLIT_SIZES = 5, 1000


@pytest.mark.parametrize("delimiter", ["\t", "|", "\x01"])
def test_a_quote_that_would_merge_complete_rows_needs_the_quote_option(write_file, delimiter):
    path = write_file('id,text\n1,"I said\n2,plain\n3,pipe 5"\n4,"last"\n'.replace(",", delimiter))
    for split_bytes in SPLIT_SIZES:
        with pytest.raises(InputError, match=r"`quote` \(mapfold.csv.input.quote\)"):
            read_rows(CsvInputFormat(delimiter), path, split_bytes, bad_records=[])
        rows = read_rows(CsvInputFormat(delimiter, quote="none"), path, split_bytes)
        assert [row["text"] for row in rows] == ['"I said', "plain", 'pipe 5"', '"last"']
        assert [row["id"] for row in read_rows(CsvInputFormat(delimiter, quote='"'), path, split_bytes)] == ["1", "4"]


def test_a_quoted_line_break_in_tsv_needs_no_option(write_file):
    assert read_rows(CsvInputFormat("tab"), write_file('a\tb\n1\t"x\ny"\n')) == [{"a": "1", "b": "x\ny"}]


@pytest.mark.parametrize("row", ['1,"open', '1,"say \\"hi\\", ok"', '1,"x\\",y"'])
def test_quoting_error_names_the_quote_and_escape_options(write_file, row):
    with pytest.raises(InputError, match=r"`quote`.*`escape`"):
        read_rows(CsvInputFormat(), write_file(f"a,b\n{row}\n"))


@pytest.mark.parametrize(
    ("options", "writer_options"),
    [
        ({"escape": "\\"}, {"escapechar": "\\", "doublequote": False}),
        ({"escape": "\\"}, {"escapechar": "\\", "doublequote": False, "quoting": csv.QUOTE_ALL}),
        ({"escape": "\\", "quote": "none"}, {"escapechar": "\\", "quotechar": None, "quoting": csv.QUOTE_NONE}),
        ({"quote": "'"}, {"quotechar": "'"}),
        ({}, {}),
    ],
)
def test_each_dialect_reads_what_the_csv_module_writes_at_any_split_size(
    write_file, monkeypatch, options, writer_options
):
    monkeypatch.setattr(csv_scanner, "_SEARCH_BYTES", 3)
    rng = random.Random(0)
    for batch_bytes in 2, 5, 1000:
        table = [["".join(rng.choices("n,\"'\\\r\n", k=rng.randrange(6))) for _ in "ab"] for _ in range(15)]
        content = io.StringIO()
        csv.writer(content, **writer_options).writerows(table)
        path = write_file(content.getvalue())
        for split_bytes in 13, 1000:
            rows = read_rows(CsvInputFormat(names=["a", "b"], **options), path, split_bytes, batch_bytes=batch_bytes)
            assert [list(row.values()) for row in rows] == table


@pytest.mark.slow
@pytest.mark.parametrize("delimiter", [",", "||"])
def test_long_and_short_rows_have_the_same_boundaries(delimiter):
    def scan_rows(data, read_bytes):
        scanner = csv_scanner.CsvRowScanner(CsvDialect(delimiter, escape="\\"), 100, keep_blank_lines=True)
        blocks = scanner.scan_rows(io.BytesIO(data), 0, b"", 0, len(data), read_bytes)
        try:
            return [rows.data[start:stop] for rows in blocks for start, stop in zip(*rows[2:4], strict=True)]
        except InputError as error:
            return error.offset

    rng = random.Random(1)
    fields = ["", "a", '5"', '""', '"a""\n"', f'"{delimiter}"', '""""', '"\\""', "\\\\", "\\\n"]
    fields += ['"a', '"a"b'] if delimiter == "," else []
    for _ in range(150):
        parts = [rng.choice(fields) + rng.choice([delimiter] * 3 + ["\n", "\r\n"]) for _ in range(6)]
        data = "".join(parts).encode()
        assert scan_rows(data, rng.randint(1, 4)) == scan_rows(data, 1000)


def test_database_text_exports_distinguish_nulls_from_escaped_backslashes(write_file):
    path = write_file("1\t\\N\n2\t\\\\N\n3\ta\\tb\\nc\n")
    input_format = CsvInputFormat("tab", ["id", "text"], quote="none", escape="\\", null_values=["\\N"])
    assert [row["text"] for row in read_rows(input_format, path)] == [None, "\\N", "a\tb\nc"]


def test_a_backslash_before_an_ordinary_character_is_kept(write_file):
    assert read_rows(CsvInputFormat(escape="\\"), write_file("a,b\nC:\\temp,x\\,y\n")) == [
        {"a": "C:\\temp", "b": "x,y"}
    ]


@pytest.mark.parametrize("line_terminator", ["\n", "\r\n", "\r"])
def test_a_blank_line_in_one_column_needs_the_blank_lines_option(write_file, line_terminator):
    path = write_file('a\n\n1\n\n\n""\n3\n\n'.replace("\n", line_terminator))
    for split_bytes in 1, 3, 1000:
        with pytest.raises(InputError, match="`blank_lines`"):
            read_rows(CsvInputFormat(), path, split_bytes, bad_records=[])
        for mode, expected in ("null", [None, "1", None, None, "", "3", None]), ("skip", ["1", "", "3"]):
            assert [row["a"] for row in read_rows(CsvInputFormat(blank_lines=mode), path, split_bytes)] == expected
        assert read_rows(
            CsvInputFormat(), write_file(f"a{line_terminator}1{line_terminator}", "clean"), split_bytes
        ) == [{"a": "1"}]


@pytest.mark.parametrize("options", [{}, {"names": ["x", "y"], "skip": 1}, {"names": ["x", "y"], "header": True}])
def test_a_repeated_header_needs_the_repeated_headers_option(write_file, options):
    path = write_file('a,b\n1,b\n"a",b\na,a\n')
    for split_bytes in SPLIT_SIZES:
        with pytest.raises(InputError, match="`repeated_headers`") as exc_info:
            read_rows(CsvInputFormat(**options), path, split_bytes, bad_records=[])
        assert exc_info.value.offset == 8
        for mode, expected in ("skip", ["1b", "aa"]), ("keep", ["1b", "ab", "aa"]):
            rows = read_rows(CsvInputFormat(repeated_headers=mode, **options), path, split_bytes)
            assert ["".join(row.values()) for row in rows] == expected


def test_a_second_header_in_another_order_is_never_skipped(write_file):
    with pytest.raises(InputError, match="another order"):
        read_rows(CsvInputFormat(repeated_headers="skip"), write_file("a,b\n1,2\nb,a\n3,4\n"))


@pytest.mark.parametrize(
    "content",
    [
        "1,Oslo,3.5\n2,Bern,4.5\n",
        "Oslo,2024-01-02\n",
        "0,1\n0,2\n",
        "NA,Oslo,-3\n2,Bern,4\n",
        "Ann,a@b.no\nBo,b@b.no\n",
    ],
)
def test_a_first_row_that_resembles_data_requires_names_or_the_header_option(write_file, content):
    path = write_file(content)
    with pytest.raises(InputError, match=r"`names`.*`header`"):
        read_rows(CsvInputFormat(), path)
    assert len(read_rows(CsvInputFormat(header=True), path)) == content.count("\n") - 1


@pytest.mark.parametrize("content", ["country,2019,2020\nNO,5.3,5.4\n", "id,1,2\n7,0.5,0.1\n", ",0,1\n0,a,b\n"])
def test_numeric_names_that_differ_from_their_columns_are_a_header(write_file, content):
    [row] = read_rows(CsvInputFormat(), write_file(content))
    assert list(row) == content.split("\n")[0].split(",")


@pytest.mark.parametrize("content", ["id\x01city\n1\x01Oslo\n", "1\x01Oslo, NO\n", "id:city\n1:Oslo\n"])
def test_an_unexpected_delimiter_is_named(write_file, content):
    with pytest.raises(InputError, match=r"delimited by '(.x01|:)'.*mapfold.csv.input.delimiter"):
        read_rows(CsvInputFormat(), write_file(content))


def test_ctrl_a_delimiter_accepts_hive_octal_notation(write_file):
    conf = {"mapfold.csv.input.delimiter": "\\001"}
    assert read_rows(CsvInputFormat(), write_file("a\x01b\n1\x012\n"), conf=conf) == [{"a": "1", "b": "2"}]


@pytest.mark.parametrize(
    ("declared_type", "fields", "expected"),
    [
        (int, ["1.0", "-20.00", "1e+05", "+7", "9007199254740993.0"], [1, -20, 100_000, 7, 2**53 + 1]),
        (bool, ["t", "F", "TRUE", "no", "1"], [True, False, True, False, True]),
        (datetime, ["2024-01-02T03:04:05.123456000"], [datetime(2024, 1, 2, 3, 4, 5, 123456)]),
        (
            "zoned",
            ["2024-01-02 03:00:00 UTC", "2024-01-02 04:00:00.000000000+01"],
            [datetime(2024, 1, 2, 3, tzinfo=UTC)] * 2,
        ),
        (date, ["2024-01-02 00:00:00", ""], [date(2024, 1, 2), None]),
        (Decimal, ["19.90", "1", "", "0." + "1" * 50], [Decimal("19.90"), Decimal(1), None, Decimal("0." + "1" * 50)]),
        ("decimal(12,2)", ["19.9"], [Decimal("19.90")]),
        (UUID, [str(UUID(int=7)), ""], [UUID(int=7), None]),
    ],
)
def test_declared_types_read_common_exports(write_file, declared_type, fields, expected):
    path = write_file("id,v\n" + "".join(f"1,{field}\n" for field in fields))
    values = [row["v"] for row in read_rows(CsvInputFormat(types={"v": declared_type}), path)]
    assert values == expected
    assert list(map(str, values)) == list(map(str, expected))


@pytest.mark.parametrize(
    ("type_name", "field", "error_pattern"),
    [
        ("int", "1.5", "1.5"),
        ("int", "1.000", "thousands"),
        ("int", "1e+30", "Failed to parse"),
        ("datetime", "2024-01-02T03:04:05.000000001", "6 significant digits"),
        ("date", "2024-01-02 00:00:01", "00:00:01"),
        ("date", "02/01/2024", "ISO 8601"),
        ("decimal(4,2)", "1.005", "does not fit"),
        ("decimal(4,2)", str(2**128), "does not fit"),
        ("decimal", "1_0", "not a decimal"),
        ("uuid", "abc", "not a UUID"),
        ("int", "NA", "`null_values`"),
        ("float", "\\N", "`null_values`"),
    ],
)
def test_field_that_its_type_cannot_represent_is_rejected(write_file, type_name, field, error_pattern):
    with pytest.raises(InputError, match=error_pattern):
        read_rows(
            CsvInputFormat(), write_file(f"id,v\n1,\n2,{field}\n"), conf={"mapfold.input.types": f"v:{type_name}"}
        )


def test_a_type_for_an_unknown_column_is_rejected_with_the_nearest_name(write_file):
    with pytest.raises(InputError, match="Did you mean 'AMOUNT '"):
        read_rows(CsvInputFormat(types={"amount": int}), write_file("ID,AMOUNT \n1,2\n"))


@pytest.mark.parametrize("delimiter", [",", "||"])
def test_null_values_apply_to_typed_columns_and_to_unquoted_text(write_file, delimiter):
    path = write_file('n,s\nNA,NA\n"NA","NA"\n1,\\N\n'.replace(",", delimiter))
    rows = read_rows(
        CsvInputFormat(delimiter, types={"n": int}), path, conf={"mapfold.csv.input.null.values": "NA,\\N"}
    )
    assert rows == [{"n": None, "s": None}, {"n": None, "s": "NA"}, {"n": 1, "s": None}]


def test_an_empty_last_field_after_a_quoted_field_is_null_without_a_final_line_break(write_file):
    assert read_rows(CsvInputFormat(null_values=[""]), write_file('a,b\n"x",')) == [{"a": "x", "b": None}]


def test_a_batch_mapper_receives_a_decimal_column_of_a_declared_scale(inline_backend, write_file):
    mapper = batch(lambda offsets, rows: (rows.field("k"), rows.field("v").cast(pa.string())))
    job = Job(mapper=mapper, input_format="csv", conf={"mapfold.input.types": "v:decimal(12,2),k:str"})
    assert list(job.run(write_file("k,v\na,19.99\n")).read()) == [("a", "19.99")]


@pytest.mark.slow
@pytest.mark.parametrize("repeated_bytes", [b",", b'"a",', b'""', b"x"])
def test_long_row_uses_a_small_multiple_of_its_size_in_memory(write_file, monkeypatch, repeated_bytes):
    monkeypatch.setattr(csv_reader, "HEAD_BYTES", 1 << 14)
    monkeypatch.setattr(csv_header_parser, "HEAD_BYTES", 1 << 14)
    read_rows(CsvInputFormat(), write_file("a,b\n1,2\n"))  # Arrow imports modules on first use.
    row_bytes = 1 << 20
    path = write_file(b"a,b\n1," + repeated_bytes * (row_bytes // len(repeated_bytes)) + b"\n2,y\n")
    bad_records = []
    tracemalloc.start()
    try:
        rows = read_rows(CsvInputFormat(), path, bad_records=bad_records, batch_bytes=1 << 14)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(rows) + len(bad_records) == 2
    assert rows[-1] == {"a": "2", "b": "y"}
    assert peak_bytes < 7 * row_bytes


def test_reading_an_oversized_row_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(csv_scanner, "MAX_RECORD_BYTES", 70_000)
    file = io.BytesIO(b"x" * 1_000_000)
    with pytest.raises(InputError, match="over the limit"):
        list(csv_scanner.CsvRowScanner(CsvDialect(","), 100).scan_rows(file, 0, b"", 0, 1_000_000, 1 << 10))
    assert file.tell() < 72_000


@pytest.mark.slow
def test_the_spreadsheet_dialect_keeps_formulas_as_text_and_reads_back(inline_backend, tmp_path):
    texts = ["=1+1", "+47 22", "-5", "@SUM(A1)", " =x", "\tx", "'=x", "'tis", "a=b"]
    rows = [{"=name": cell, "n": -1.5, "mixed": -2 if index else "-2"} for index, cell in enumerate(texts)]
    for dialect in "standard", "spreadsheet":
        job = Job(output_format=CsvOutputFormat(dialect=dialect), reducers=1)
        result = job.run(Input(pairs=[(None, row) for row in rows]), tmp_path / dialect)
        assert [row["=name"] for _, row in result.read()] == texts
    assert (tmp_path / "standard/part-r-00000.csv").read_text().startswith('"=name",n,mixed\n=1+1,-1.5,-2\n')
    header, *cells = (tmp_path / "spreadsheet/part-r-00000.csv").read_text().splitlines()
    assert header == '\ufeff"\'=name",n,mixed'
    escaped_cells = ["'+47 22", "'-5", "'@SUM(A1)", "' =x", "'\tx", "''=x", "'tis", "a=b"]
    assert cells == ["'=1+1,-1.5,'-2", *(f"{cell},-1.5,-2" for cell in escaped_cells)]


def test_reordered_spreadsheet_parts_keep_their_bom_and_compression(inline_backend, write_file, tmp_path):
    def swap_columns(offset, line):
        yield None, dict.fromkeys(line.split(), "=é")

    write_file("a,b c\n", "in/1")
    write_file("c a,b\n", "in/2")
    output_format = CsvOutputFormat(dialect="spreadsheet", compression="gzip")
    Job(mapper=swap_columns, reducers=0, output_format=output_format).run(tmp_path / "in", tmp_path / "out")
    contents = [pa.input_stream(path).read().decode() for path in (tmp_path / "out").glob("part-*.csv.gz")]
    assert contents == ["\ufeff\"a,b\",c\n'=é,'=é\n"] * 2
