"""A job reads one version of each input, a result verifies its files, and an overwrite deletes nothing that is read."""

import os
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import pytest

import mapfold
from helpers import SPLIT_SIZE, read_parts
from mapfold import Input, InputError, Job, JobFailed
from mapfold.fs import versions

pytestmark = pytest.mark.usefixtures("inline_backend")

SERIAL_SPLITS = {SPLIT_SIZE: 8, "mapfold.workers": 1}
OLD_LINES = "old\n" * 8
FILE_FORMATS = ["text", "csv", "jsonl", "parquet", "sequencefile"]


def replace_file(path, content):
    """Replace `path` by a rename, and keep its modification time."""
    file_stat = path.stat()
    replacement_path = path.with_name("replacement")
    replacement_path.write_bytes(content)
    os.utime(replacement_path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    replacement_path.replace(path)


def append_line(path):
    with open(path, "a") as file:
        file.write("appended\n")


def make_changing_job(change_input, **options):
    """Return an identity job that calls `change_input` in its first record."""

    def map_record(key, value):
        if mapfold.context().task_id == "m-00000" and mapfold.context().attempt == 0:
            change_input()
        yield key, value

    return Job(mapper=map_record, **options)


def write_part(directory, file_format, value="old", row_count=8):
    rows = Input(pairs=[(f"key{index}", value) for index in range(row_count)])
    Job(output_format=file_format).run(rows, directory)
    return next(directory.glob("part-*"))


def write_checksum_file(path, chunk_bytes=512):
    data = path.read_bytes()
    checksums = [zlib.crc32(data[offset : offset + chunk_bytes]) for offset in range(0, len(data), chunk_bytes)]
    path.with_name(f".{path.name}.crc").write_bytes(
        struct.pack(f">4si{len(checksums)}I", b"crc", chunk_bytes, *checksums)
    )


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("sample_bytes", [8, 1000])
@pytest.mark.parametrize(
    ("change_input", "change_type"),
    [
        (lambda path: replace_file(path, b"new\n" * 8), "replaced"),
        (lambda path: path.write_text("new\n" * 9), "modified"),
        (lambda path: path.write_text("old\n" * 3 + "new\n" + "old\n" * 4), "modified"),
        (lambda path: os.truncate(path, 16), "truncated"),
        (lambda path: path.unlink(missing_ok=True), "deleted"),
    ],
)
def test_a_changed_input_fails_the_job_with_its_name(
    write_file, tmp_path, monkeypatch, change_input, change_type, sample_bytes
):
    monkeypatch.setattr(versions, "_FULL_CHECKSUM_BYTES", 0)
    monkeypatch.setattr(versions, "_TOTAL_SAMPLE_BYTES", sample_bytes)
    monkeypatch.setattr(versions, "_MIN_SAMPLE_BYTES", sample_bytes)
    path = write_file(OLD_LINES)
    with pytest.raises(JobFailed, match=f"the input {path} was {change_type}"):
        make_changing_job(lambda: change_input(path), conf=SERIAL_SPLITS).run(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("file_format", FILE_FORMATS[1:])
def test_a_replaced_input_fails_the_job_in_every_format(tmp_path, file_format):
    path = write_part(tmp_path / "old", file_format)
    content = write_part(tmp_path / "new", file_format, "new").read_bytes()
    with pytest.raises(JobFailed, match=f"the input {path} was replaced"):
        make_changing_job(lambda: replace_file(path, content), input_format=file_format).run(path)


@pytest.mark.parametrize("change_input", [append_line, lambda path: path.chmod(0o400)])
def test_an_append_or_a_mode_change_keeps_the_input_valid(write_file, monkeypatch, change_input):
    monkeypatch.setattr(versions, "_FULL_CHECKSUM_BYTES", 0)
    monkeypatch.setattr(versions, "_TOTAL_SAMPLE_BYTES", 8)
    monkeypatch.setattr(versions, "_MIN_SAMPLE_BYTES", 8)
    path = write_file(OLD_LINES)
    result = make_changing_job(lambda: change_input(path), conf=SERIAL_SPLITS).run(path)
    assert [line for _, line in result.read()][:8] == ["old"] * 8


@pytest.mark.parametrize("full_checksum_bytes", [0, 1000])
def test_a_rewrite_that_restores_the_mtime_and_misses_the_sample_fails_the_job(
    write_file, monkeypatch, full_checksum_bytes
):
    monkeypatch.setattr(versions, "_FULL_CHECKSUM_BYTES", full_checksum_bytes)
    monkeypatch.setattr(versions, "_TOTAL_SAMPLE_BYTES", 8)
    monkeypatch.setattr(versions, "_MIN_SAMPLE_BYTES", 8)
    path = write_file(OLD_LINES)
    file_stat = path.stat()

    def rewrite_input():
        path.write_text("old\n" + "new\n" * 6 + "old\n")
        os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))

    with pytest.raises(JobFailed, match=f"the input {path} was modified"):
        make_changing_job(rewrite_input, conf=SERIAL_SPLITS).run(path)


@pytest.mark.parametrize(
    ("change_input", "full_checksum_bytes"),
    [(lambda path: os.utime(path, (1, 1)), 1000), (lambda path: os.link(path, f"{path}.link"), 0)],
)
def test_a_touch_or_a_new_link_keeps_the_input_valid(write_file, monkeypatch, change_input, full_checksum_bytes):
    monkeypatch.setattr(versions, "_FULL_CHECKSUM_BYTES", full_checksum_bytes)
    monkeypatch.setattr(versions, "_TOTAL_SAMPLE_BYTES", 8)
    monkeypatch.setattr(versions, "_MIN_SAMPLE_BYTES", 8)
    path = write_file("a single long line\n")
    assert list(make_changing_job(lambda: change_input(path)).run(path).read()) == [(0, "a single long line")]


def make_side_file_job(path, change_side_file, conf):
    """Return a job that reads `path` for each record, and calls `change_side_file` after the first."""

    def map_record(offset, line):
        yield offset, path.read_text()
        if offset == 0:
            change_side_file(path)

    return Job(mapper=map_record, conf=conf)


@pytest.mark.parametrize("conf", [{}, SERIAL_SPLITS], ids=["one task", "two tasks"])
def test_a_side_file_that_another_process_changes_fails_the_job(write_file, tmp_path, conf):
    path = write_file("old", "rates")
    job = make_side_file_job(path, lambda path: subprocess.run(["sh", "-c", 'printf new >"$0"', path]), conf)
    with pytest.raises(JobFailed, match=f"the file {path} changed during the run"):
        job.run(write_file("1234567\n" * 2), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change_side_file", "expected"),
    [
        (lambda path: os.utime(path, (1, 1)), "old"),
        (lambda path: path.write_text("new"), "new"),
        (lambda path: replace_file(path, b"new"), "new"),
    ],
)
def test_a_side_file_may_be_touched_or_written_by_a_task(write_file, change_side_file, expected):
    result = make_side_file_job(write_file("old", "rates"), change_side_file, SERIAL_SPLITS).run(
        write_file("1234567\n" * 2)
    )
    assert list(result.read()) == [(0, "old"), (8, expected)]


def test_an_input_that_is_replaced_while_splits_are_planned_is_read_entirely(write_file):
    path = write_file(OLD_LINES)

    class FileReplacingInputFormat(mapfold.TextInputFormat):
        def splits(self, inputs, conf):
            splits = super().splits(inputs, conf)
            if path.read_text() == OLD_LINES:
                replace_file(path, b"new\n" * 20)
            return splits

    assert [line for _, line in Job(input_format=FileReplacingInputFormat()).run(path).read()] == ["new"] * 20


@pytest.mark.parametrize("has_output", [True, False])
def test_a_deleted_part_is_an_error_in_read_and_in_the_next_job(tmp_path, isolated_scratch_directory, has_output):
    result = Job(reducers=2).run(Input(values="abcd"), tmp_path / "out" if has_output else None)
    [path] = (tmp_path if has_output else isolated_scratch_directory).rglob("part-r-00001")
    path.unlink()
    with pytest.raises(InputError, match=f"{path} was deleted"):
        next(result.read())
    with pytest.raises(InputError, match=f"{path} was deleted"):
        Job().run(result)


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_a_part_that_is_deleted_while_it_is_written_is_written_again(tmp_path, file_format):
    def delete_parts(key, value):
        yield key, value
        if mapfold.context().attempt == 0:
            for path in mapfold.context().work_folder.glob("part-*"):
                path.unlink()

    job = Job(mapper=delete_parts, reducers=0, output_format=file_format)
    assert [value for _, value in job.run(Input(values="ab"), tmp_path / "out").read()] == ["a", "b"]


@pytest.mark.slow
def test_an_overwritten_output_is_an_error_also_during_a_read(tmp_path):
    result = Job(reducers=2).run(Input(values="abcd"), tmp_path / "out")
    pairs = result.read()
    next(pairs)
    Job(reducers=2).run(Input(values="wxyz"), tmp_path / "out", overwrite=True)
    for iterator in pairs, result.read():
        with pytest.raises(InputError, match=r"part-r-00000 was (replaced|modified)"):
            list(iterator)


def test_a_file_that_would_be_read_as_a_part_is_an_error(tmp_path):
    result = Job().run(Input(values="a"), tmp_path / "out")
    (tmp_path / "out" / "notes.txt").touch()
    assert list(result.read()) == [("0", "a")]
    shutil.copy(tmp_path / "out" / "part-r-00000", tmp_path / "out" / "part-r-00000.bak")
    with pytest.raises(InputError, match=r"part-r-00000\.bak was added"):
        list(result.read())


def test_deleted_named_outputs_and_bad_records_are_errors_for_their_readers_only(write_file, tmp_path):
    def parse_line(offset, line):
        mapfold.context().output("copies/lines").write(line, None)
        yield int(line), None

    output_directory = tmp_path / "out"
    result = Job(mapper=parse_line, conf={"mapfold.bad.records.max": 1}).run(write_file("1\ntwo\n"), output_directory)
    shutil.rmtree(output_directory / "copies")
    shutil.rmtree(output_directory / "_bad_records")
    assert [key for key, _ in result.read()] == ["1"]
    for records in result.read("copies/lines"), result.bad_records():
        with pytest.raises(InputError, match="was deleted"):
            list(records)


@pytest.mark.parametrize(
    "reader_type", ["result", "iterator", "open file", "shipped file", "shipped link", "later step"]
)
def test_overwrite_rejects_an_output_that_the_job_reads(tmp_path, reader_type):
    output_directory = tmp_path / "out"
    result = Job().run(Input(values="ab"), output_directory)
    expected = read_parts(output_directory)
    part_path = output_directory / "part-r-00000"
    (tmp_path / "shipped").mkdir()
    (tmp_path / "shipped" / "link").symlink_to(part_path)
    job = {
        "shipped file": Job(conf={"mapreduce.job.cache.files": part_path}),
        "shipped link": Job(conf={"mapreduce.job.cache.files": tmp_path / "shipped"}),
        "later step": Job().then(Job(conf={"mapreduce.job.cache.files": part_path})),
    }.get(reader_type, Job())
    with open(part_path) as file, pytest.raises(FileExistsError, match="contains the input"):
        inputs = {"result": result, "iterator": Input(pairs=result.read()), "open file": Input(values=file)}
        job.run(inputs.get(reader_type, Input(values="c")), output_directory, overwrite=True)
    assert read_parts(output_directory) == expected


def test_overwrite_rejects_an_output_that_contains_a_settings_file(write_file, tmp_path):
    Job().run(Input(values="a"), tmp_path / "out")
    conf = mapfold.Configuration()
    xml = "<configuration><property><name>rate</name><value>1</value></property></configuration>"
    conf.add_resource(write_file(xml, "out/job.xml"))
    with pytest.raises(FileExistsError, match=r"contains the input .*job\.xml"):
        Job(conf=conf).run(Input(values="b"), tmp_path / "out", overwrite=True)


@pytest.mark.slow
def test_overwrite_rejects_an_output_that_contains_the_script(tmp_path, run_python):
    Job().run(Input(values="a"), tmp_path / "out")
    script_path = tmp_path / "out" / "job.py"
    script_path.write_text("import mapfold\nmapfold.Job().run(mapfold.Input(values='b'), 'out', overwrite=True)")
    assert f"contains the input {script_path}" in run_python(script_path).stderr
    assert script_path.exists()


@pytest.mark.slow
@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_a_checksum_file_detects_corruption_in_every_format(tmp_path, file_format):
    path = write_part(tmp_path / "data", file_format, row_count=200)
    write_checksum_file(path)
    job = Job(input_format=file_format, conf={"mapfold.bad.records.max": 1000})
    assert len(list(job.run(path.parent).read())) == 200
    flip_bit(path, 600)
    with pytest.raises(JobFailed, match=f"checksum error in {path}") as exc_info:
        job.run(path.parent)
    assert exc_info.value.failure.offset == 512


@pytest.mark.parametrize("offset", [0, 511, 512, 262_143, 262_144, 524_288, 599_999])
def test_a_checksum_error_has_the_offset_of_the_corrupt_chunk(write_file, offset):
    content = os.urandom(600_000)
    path = write_file(content)
    write_checksum_file(path)
    with mapfold.open_file(str(path), {}) as file:
        assert file.read() == content
        file.seek(offset)
        assert file.read(700) == content[offset : offset + 700]
    flip_bit(path, offset)
    with mapfold.open_file(str(path), {}) as file, pytest.raises(InputError) as exc_info:
        file.read()
    assert exc_info.value.offset == offset // 512 * 512


@pytest.mark.parametrize("length", [0, 512, 1020])
def test_a_checksum_file_detects_truncation(write_file, length):
    path = write_file("old\n" * 256)
    write_checksum_file(path)
    os.truncate(path, length)
    with pytest.raises(JobFailed, match="checksum error"):
        Job().run(path)


def test_a_corrupt_shipped_file_is_rejected(write_file):
    path = write_file(OLD_LINES)
    write_checksum_file(path)
    flip_bit(path, 0)
    with pytest.raises(ValueError, match="checksum error"):
        Job(conf={"mapreduce.job.cache.files": path}).run(Input(values="a"))


@pytest.mark.slow
def test_an_overwrite_leaves_no_stale_checksum_file(tmp_path):
    write_checksum_file(write_part(tmp_path / "out", "text"))
    result = Job().run(Input(values="a"), tmp_path / "out", overwrite=True)
    assert list(result.read()) == [("0", "a")]
    assert not list(Path(result.output).glob(".*.crc"))
