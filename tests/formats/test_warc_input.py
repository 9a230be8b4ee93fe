"""WARC, WET and WAT input."""

import gzip
from compression import zstd
from itertools import accumulate

import pytest

from mapfold import InputError, Job, JobFailed, WarcInputFormat
from table_reading import read_rows

HTTP_TYPE = b"Content-Type: application/http; msgtype=response\r\n"
GZIP_BODY = gzip.compress(b"<p>hi</p>")
CHUNKED_BODY = b"%x\r\n%s\r\n0\r\n\r\n" % (len(GZIP_BODY), GZIP_BODY)


def make_record(record_type, block, headers=b"", url=b"http://example.org/"):
    return b"WARC/1.0\r\nWARC-Type: %s\r\nWARC-Target-URI: %s\r\nContent-Length: %d\r\n%s\r\n%s\r\n\r\n" % (
        (record_type, url, len(block), headers, block)
    )


RECORDS = [
    make_record(b"metadata", b"", b"Link: a\r\nLink: b\r\n", b"<http://example.org/>"),
    make_record(b"conversion", b"\xff\r\n\r\nWARC/1.0\r\n\r\n"),
    make_record(b"response", b"HTTP/1.1 404 Not Found\r\nServer: a\r\n b\r\n\r\nbody", HTTP_TYPE),
]


def compress_with_dictionary(records):
    samples = [make_record(b"conversion", b"%d" % index) for index in range(100)]
    dictionary = zstd.train_dict(samples, 1000)
    frame = zstd.compress(dictionary.dict_content)
    frames = b"".join(zstd.compress(record, zstd_dict=dictionary) for record in records)
    return b"\x5d\x2a\x4d\x18" + len(frame).to_bytes(4, "little") + frame + frames


@pytest.mark.parametrize(
    ("name", "encode_records"),
    [
        ("a.warc", b"".join),
        ("a.warc.wet.gz", lambda records: b"".join(map(gzip.compress, records))),
        ("a.warc.wat.gz", lambda records: gzip.compress(b"".join(records))),
        ("a.warc.zst", compress_with_dictionary),
    ],
)
def test_records_are_dicts(write_file, name, encode_records):
    rows = read_rows(WarcInputFormat(), write_file(encode_records(RECORDS), name), 10)
    assert [(row["type"], row["http_status"], row["http_headers"], row["content"]) for row in rows] == [
        ("metadata", None, None, b""),
        ("conversion", None, None, b"\xff\r\n\r\nWARC/1.0\r\n\r\n"),
        ("response", 404, {"Server": "a b"}, b"body"),
    ]
    assert {row["url"] for row in rows} == {"http://example.org/"}
    assert list(rows[0]["headers"].items())[2:] == [("Content-Length", "0"), ("Link", "a, b")]


def test_job_receives_offsets(write_file, inline_backend):
    job = Job(mapper=lambda offset, record: [(offset, record["type"])], reducers=0, input_format="warc")
    offsets = accumulate(map(len, RECORDS), initial=0)
    expected_pairs = list(zip(offsets, ["metadata", "conversion", "response"], strict=False))
    assert list(job.run(write_file(gzip.compress(b"".join(RECORDS)), "a.warc.gz")).read()) == expected_pairs


@pytest.mark.parametrize(
    ("message", "expected_content"),
    [
        (
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\ncontent-encoding: gzip\r\n\r\n" + CHUNKED_BODY,
            b"<p>hi</p>",
        ),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Encoding: gzip\r\n\r\n" + GZIP_BODY, b"<p>hi</p>"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Encoding: utf8\r\n\r\n" + CHUNKED_BODY, GZIP_BODY),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n<p>hi</p>", b"<p>hi</p>"),
        (b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\nplain", b"plain"),
        (b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n", b""),
        (b"HTTP/1.0 200 OK\nServer: a\n\nfirst\r\n\r\nsecond", b"first\r\n\r\nsecond"),
        (b"no headers", b"no headers"),
        (b"<p>HTTP/0.9\n\nhas no headers", b"<p>HTTP/0.9\n\nhas no headers"),
    ],
    ids=range(9),
)
def test_http_body_is_decoded_if_possible(write_file, message, expected_content):
    [row] = read_rows(WarcInputFormat(), write_file(make_record(b"response", message, HTTP_TYPE), "a.warc"))
    assert row["content"] == expected_content


@pytest.mark.parametrize(("name", "compress"), [("a.warc", bytes), ("a.warc.gz", gzip.compress)])
@pytest.mark.slow
def test_truncation_inside_any_record_is_an_error(write_file, name, compress):
    members = list(map(compress, RECORDS))
    data = b"".join(members)
    for length in set(range(len(data))) - set(accumulate(map(len, members))):
        path = write_file(data[:length], name)
        with pytest.raises(InputError, match=r"truncated|corrupt") as error_info:
            read_rows(WarcInputFormat(), path)
        assert error_info.value.file == str(path)
        assert error_info.value.offset is not None


@pytest.mark.parametrize(
    ("data", "message", "offset"),
    [
        (
            RECORDS[0] + RECORDS[1].replace(b"Content-Length", b"Content") + RECORDS[2],
            "Content-Length",
            len(RECORDS[0]),
        ),
        (RECORDS[0] + b"junk\r\n" + RECORDS[1], "after the record", 0),
        (make_record(b"resource", b"abc").replace(b": 3", b": 99999999999"), "over the limit", 0),
        (RECORDS[0].replace(b"metadata\r", b"metadata"), "ends with LF", 0),
        (gzip.compress(RECORDS[0]), r"End its name in \.gz", 0),
    ],
    ids=range(5),
)
def test_corruption_is_an_error(write_file, data, message, offset):
    with pytest.raises(InputError, match=message) as error_info:
        read_rows(WarcInputFormat(), write_file(data, "a.warc"))
    assert error_info.value.offset == offset


def test_header_that_is_not_utf8_follows_the_input_settings(write_file):
    path = write_file(make_record(b"resource", b"", url=b"http://a/\xe9") + RECORDS[0], "a.warc")
    with pytest.raises(InputError, match=r"mapfold\.input"):
        read_rows(WarcInputFormat(), path)
    assert len(read_rows(WarcInputFormat(), path, bad_records=[])) == 1
    row, _ = read_rows(WarcInputFormat(), path, conf={"mapfold.input.errors": "surrogateescape"})
    assert row["url"] == row["headers"]["WARC-Target-URI"] == "http://a/\udce9"


@pytest.mark.parametrize(("format_name", "library"), [("warc", "fastwarc"), ("avro", "fastavro")])
@pytest.mark.slow
def test_missing_extra_prints_its_install_line(run_python, write_file, format_name, library):
    write_file("")
    process = run_python(
        script=f"""
        import sys
        sys.modules["{library}"] = None
        from mapfold import Job
        Job(input_format="{format_name}").run("in.txt", "out")
        """
    )
    assert f"pip install 'mapfold[{format_name}]'" in process.stderr
    assert "attempts" not in process.stderr


@pytest.mark.slow
def test_resume_reuses_the_maps_of_intact_shards(write_file, tmp_path):
    """Only a real worker imports the native libraries of the two formats within an attempt."""
    paths = [write_file(b"".join(RECORDS), "a.warc"), write_file(RECORDS[1][:-9], "b.warc")]
    job = Job(
        mapper=lambda offset, record: [(offset, record["type"])],
        reducers=0,
        input_format="warc",
        output_format="avro",
        conf={"mapfold.workers": 1},
    )
    with pytest.raises(JobFailed, match=r"b\.warc"):
        job.run(paths, tmp_path / "out")
    write_file(RECORDS[1], "b.warc")
    result = job.run(paths, tmp_path / "out", resume=True)
    assert result.steps[0].reused_maps == 1
    assert result.to_arrow()["value"].to_pylist() == ["metadata", "conversion", "response", "conversion"]
