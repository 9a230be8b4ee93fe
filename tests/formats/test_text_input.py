"""Text input: line boundaries, splits, globs and encodings."""

import io
import json
import os
import re

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import SINGLE_ATTEMPT, SPLIT_SIZE
from mapfold import Configuration, Job, JobFailed, TextInputFormat
from mapfold.errors import InputError
from mapfold.formats.text import line_scanner
from mapfold.fs.globs import expand_glob
from mapfold.fs.listing import list_inputs
from repository_paths import GOLDEN_DIRECTORY

VECTORS = GOLDEN_DIRECTORY / "vectors"
BOM = b"\xef\xbb\xbf"


def load_vectors(name):
    return json.loads((VECTORS / f"{name}.json").read_text())


def list_records(lines):
    return list(zip(lines.offsets.tolist(), lines.records.view(pa.binary()).to_pylist(), strict=True))


def read_range(data, start, end, delimiter, block_bytes=4096):
    batches = line_scanner.read_lines(io.BytesIO(data), start, end, delimiter, block_bytes)
    return [record for batch in batches for record in list_records(batch)]


def expand_relative_glob(pattern):
    return [os.path.relpath(status.path) for status in expand_glob(pattern, {})]


def parse_lines(data, delimiter):
    """Return the (offset, line) records of `data`. This is the reference implementation, without splits."""
    records = []
    offset = 0
    start = len(BOM) if data.startswith(BOM) else 0
    for terminator in re.compile(re.escape(delimiter) if delimiter else rb"\r\n|\r|\n").finditer(data, start):
        records.append((offset, data[start : terminator.start()]))
        offset = start = terminator.end()
    if start < len(data):
        records.append((offset, data[start:]))
    return records


@pytest.mark.slow
@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([b"a", b"a", b"b", b"\r", b"\n", BOM]), max_size=16).map(b"".join),
    st.sampled_from([None, None, b"a", b"aa", b"aba", b"\n\n", b"\r\n", b"aaa"]),
    st.integers(1, 9),
)
def test_every_record_is_in_exactly_one_split(data, delimiter, block_bytes):
    for split_bytes in range(1, 6):
        splits = [(start, min(start + split_bytes, len(data))) for start in range(0, len(data) or 1, split_bytes)]
        records = [record for start, end in splits for record in read_range(data, start, end, delimiter, block_bytes)]
        assert records == parse_lines(data, delimiter)


def test_run_of_overlapping_delimiters_can_exceed_a_page():
    data = b"x" + b"|" * 30_001 + b"y"
    for boundary in (4097, 20_000, 20_001, 30_002):
        assert read_range(data, 0, boundary, b"||") + read_range(data, boundary, len(data), b"||") == parse_lines(
            data, b"||"
        )


def test_records_of_each_split_match_hadoop():
    cases = [case for case in load_vectors("lines") if not case.get("split_dependent")]
    assert len(cases) > 30
    for case in cases:
        data = bytes.fromhex(case["hex"])
        delimiter = (case["delimiter"] or "").encode()
        for start, length, records in case["splits"]:
            assert [
                [offset, line.hex()] for offset, line in read_range(data, start, start + length, delimiter)
            ] == records


def test_split_boundaries_match_hadoop():
    for case in load_vectors("splits"):
        if case["name"].endswith(".bz2"):
            continue  # These splits start at blocks, and need a real file: see test_bzip2_splits.py.
        bounds = {"mapreduce.input.fileinputformat.split.minsize": case["min"], SPLIT_SIZE: case["max"]}
        bounds = {name: value for name, value in bounds.items() if value is not None}
        conf = Configuration({"fs.local.block.size": case["block"]} | bounds)
        splits = TextInputFormat().split_files([(case["name"], case["length"])], conf)
        assert [[split.start, split.length] for split in splits] == case["splits"]


@pytest.mark.skipif(os.name == "nt", reason="the file names are invalid on Windows")
def test_glob_results_match_hadoop(write_file, tmp_path, monkeypatch):
    for name in load_vectors("globs")["files"]:
        write_file("", name)
    monkeypatch.chdir(tmp_path)
    for case in load_vectors("globs")["patterns"]:
        if "error" in case:
            with pytest.raises(ValueError, match="not a valid glob"):
                expand_relative_glob(case["pattern"])
        elif case["pattern"] not in ("**", "d1/**"):  # Here, `**` matches any depth.
            assert expand_relative_glob(case["pattern"]) == sorted(set(case["matches"] or ())), case["pattern"]


def test_inputs_are_ordered_by_argument_then_path(write_file, tmp_path):
    special_path = write_file("", "odd [1], {x}.txt")
    path_b = write_file("", "d/b")
    path_a = write_file("", "d/a")
    write_file("", "d/_hidden")
    input_entries = list_inputs([special_path, f"{path_b},{tmp_path}/d/*", path_a.as_uri(), tmp_path / "d"], {})
    assert [path for path, _ in input_entries] == list(
        map(str, [special_path, path_b, path_a, path_b, path_a, path_a, path_b])
    )


def test_only_cr_and_lf_terminate_a_line(inline_backend, write_file):
    assert list(Job().run(write_file("a\u2028b\fc\x85d\n")).read()) == [(0, "a\u2028b\fc\x85d")]


@pytest.mark.parametrize("encoding", ["latin-1", "gbk", "utf-16", "utf-32-be", "utf-8-sig", "cp500"])
def test_configured_encoding_decodes_input(inline_backend, write_file, encoding):
    input_path = write_file("é one\r\ntwo é\nend".encode(encoding))
    result = Job(conf={"mapfold.input.encoding": encoding, SPLIT_SIZE: 5}).run(input_path)
    assert [line for _, line in result.read()] == ["é one", "two é", "end"]


@pytest.mark.parametrize(("data", "offset"), [(b"fine\ncaf\xe9\n", 8), (b"\xffhi\n", 0)])
def test_decode_error_reports_file_offset_and_settings(inline_backend, write_file, data, offset):
    input_path = write_file(data)
    with pytest.raises(JobFailed, match=r"mapfold.input.encoding.*mapfold.input.errors") as exc_info:
        Job().run(input_path)
    assert (exc_info.value.failure.file, exc_info.value.failure.offset) == (str(input_path), offset)


def test_surrogateescape_round_trips_invalid_bytes(inline_backend, write_file, tmp_path):
    job = Job(mapper=lambda _, line: [(line, line)], conf={"mapfold.input.errors": "surrogateescape"})
    job.run(write_file(b"\xff\nz\xe9\n\xf0\x9f\x98\x80\n"), tmp_path / "out")
    expected = b"".join(b"%s\t%s\n" % (line, line) for line in [b"z\xe9", b"\xf0\x9f\x98\x80", b"\xff"])
    assert (tmp_path / "out" / "part-r-00000").read_bytes() == expected


@pytest.mark.slow
def test_line_larger_than_memory_budget_is_read(inline_backend, write_file):
    input_path = write_file(b"a\n" + b"x" * 20_000_000 + b"\nb\n")
    job = Job(reducer=lambda offset, values: [(offset, len(*values))], conf={"mapfold.memory": "1m"})
    assert list(job.run(input_path).read()) == [(0, 1), (2, 20_000_000), (20_000_003, 1)]


@pytest.mark.parametrize("terminator", [b"", b"\n"])
def test_oversized_line_is_rejected(monkeypatch, terminator):
    monkeypatch.setattr(line_scanner, "MAX_RECORD_BYTES", 1000)
    with pytest.raises(InputError, match="over the limit") as exc_info:
        read_range(b"ok\n" + b"x" * 1500 + terminator, 0, 2000, None, 100)
    assert exc_info.value.offset == 3


def test_input_truncated_during_a_job_raises(inline_backend, write_file):
    def truncate_input(offset, line):
        os.truncate(input_path, 10)

    input_path = write_file("line\n" * 10)
    with pytest.raises(JobFailed, match=r"in\.txt was truncated"):
        Job(mapper=truncate_input, conf={SPLIT_SIZE: 10, "mapfold.workers": 1, **SINGLE_ATTEMPT}).run(input_path)
