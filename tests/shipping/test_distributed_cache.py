import io
import os
import stat
import sys
import tarfile
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mapfold import Job
from mapfold.shipping.archives import extract_archive
from mapfold.shipping.distributed_cache import enter_task_directory, stage_files

FILES = "mapreduce.job.cache.files"
ARCHIVES = "mapreduce.job.cache.archives"
FILE = tarfile.REGTYPE
SYMLINK = tarfile.SYMTYPE
HARDLINK = tarfile.LNKTYPE


def build_tar(*members, mode="w"):
    """Return a tar file of `members`, each a tuple of name, member type, and content or link target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, member_type, content in members:
            member_info = tarfile.TarInfo(name)
            member_info.type = member_type
            if member_type == FILE:
                member_info.size = len(content)
            else:
                member_info.linkname = content
            archive.addfile(member_info, io.BytesIO(content.encode()))
    return buffer.getvalue()


def build_zip(*members):
    """Return a zip file of `members`, which are as for `build_tar`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, member_type, content in members:
            member_info = zipfile.ZipInfo(name)
            member_info.external_attr = (stat.S_IFLNK if member_type == SYMLINK else stat.S_IFREG) << 16
            archive.writestr(member_info, content)
    return buffer.getvalue()


SCRIPT = """
    from mapfold import Job

    def mapper(offset, line):
        import helper
        yield helper.NAME, " ".join(open(path).read() for path in line.split(","))

    Job(mapper=mapper, conf={"mapreduce.job.cache.files": "side/directory", "mapfold.workers": 1}).main()
"""


@pytest.mark.slow
def test_tasks_find_files_directories_archives_and_modules_by_name(write_file, run_python, tmp_path):
    write_file("é %41.txt,alias,directory/inner/c,d.zip/x/d,e/link,e/same")
    write_file("a", "side/é %41.txt")
    write_file("b", "side/b")
    write_file("c", "side/directory/inner/c")
    write_file("NAME = 'shipped'", "side/helper.py")
    write_file(build_zip(("x/d", FILE, "d")), "side/d.zip")
    write_file(
        build_tar(("./x/e", FILE, "e"), ("link", SYMLINK, "x/e"), ("same", HARDLINK, "x/e"), mode="w:gz"), "side/e.tgz"
    )
    options = ["-files", "side/é %41.txt,side/b#alias", "-files", "side/helper.py"]
    process = run_python(*options, "-archives", "side/d.zip,side/e.tgz#e", "in.txt", "out", script=SCRIPT)
    assert process.returncode == 0, process.stderr
    assert (tmp_path / "out/part-r-00000").read_text() == "shipped\ta b c d e e\n"


def test_attempt_reads_the_submitted_bytes_and_restores_the_process_state(write_file, tmp_path):
    conf = {FILES: str(write_file("old", "side"))}
    initial_directory = os.getcwd()
    initial_import_path = list(sys.path)
    stage_files(conf, tmp_path / "job")
    write_file("new", "side")
    with pytest.raises(KeyError), enter_task_directory(conf, tmp_path / "job", tmp_path / "attempt"):
        assert Path("side").read_text() == "old"
        assert not os.stat("side").st_mode & stat.S_IWUSR
        raise KeyError
    assert (os.getcwd(), sys.path) == (initial_directory, initial_import_path)
    with enter_task_directory({}, tmp_path / "job", tmp_path / "other"):
        assert os.getcwd() == initial_directory


@pytest.mark.parametrize(
    ("conf", "expected_message"),
    [
        ({FILES: "absent"}, "cannot ship .*absent"),
        ({FILES: "in.txt#../x"}, "no directory after #"),
        ({FILES: "in.txt#.."}, "no directory after #"),
        ({FILES: "in.txt,a/in.txt"}, "both shipped as 'in.txt'"),
        ({FILES: "a"}, "a link to itself"),
        ({FILES: "b", "mapreduce.cluster.local.dir": "b"}, "scratch directory"),
        ({ARCHIVES: "in.txt"}, "in.txt: not a valid zip or tar file"),
        ({ARCHIVES: "big.zip", "mapfold.archives.unpacked.max": "1k"}, "more than 1,024 bytes"),
    ],
)
def test_invalid_cache_entry_is_rejected_before_any_task_runs(
    write_file, tmp_path, monkeypatch, inline_backend, isolated_scratch_directory, conf, expected_message
):
    monkeypatch.chdir(tmp_path)
    write_file("a")
    write_file("b", "a/in.txt")
    write_file("c", "b/c")
    write_file(build_zip(("x", FILE, "x" * 2000)), "big.zip")
    (tmp_path / "a/loop").symlink_to(".")
    with pytest.raises((ValueError, OSError), match=expected_message):
        Job(conf=conf).run("in.txt", "out")
    assert (sorted(os.listdir()), os.listdir(isolated_scratch_directory)) == (["a", "b", "big.zip", "in.txt"], [])


@pytest.mark.parametrize("build_archive", [build_tar, build_zip])
@pytest.mark.parametrize(
    "members",
    [
        [("../x", FILE, "")],
        [("a/../../x", FILE, "")],
        [("{outside}/x", FILE, "")],
        [("link", SYMLINK, "{outside}")],
        [("a/link", SYMLINK, "../..")],
        [("a/up", SYMLINK, ".."), ("link", SYMLINK, "a/up/..")],
        [("a/up", SYMLINK, ".."), ("a/up/link", SYMLINK, "../..")],
    ],
)
def test_archive_with_path_traversal_is_rejected(tmp_path, build_archive, members):
    members = [
        (name.format(outside=tmp_path), member_type, content.format(outside=tmp_path))
        for name, member_type, content in members
    ]
    with pytest.raises(ValueError, match="the member"):
        extract_archive(io.BytesIO(build_archive(*members)), tmp_path / "inside", 1000)
    assert os.listdir(tmp_path) == ["inside"]


PATHS = st.lists(st.sampled_from(["a", "b", "a", "..", "."]), min_size=1, max_size=3).map("/".join)


@pytest.mark.slow
@given(st.lists(st.tuples(PATHS, st.sampled_from([FILE, SYMLINK, SYMLINK, HARDLINK]), PATHS), max_size=4))
def test_no_combination_of_names_and_links_resolves_outside_the_directory(tmp_path, members):
    root_directory = Path(tempfile.mkdtemp(dir=tmp_path)).resolve()
    parent_directory = root_directory / "1/2/3"
    parent_directory.mkdir(parents=True)
    (parent_directory / "a").write_text("original")
    with suppress(ValueError, OSError):
        extract_archive(io.BytesIO(build_tar(*members)), parent_directory / "in", 1000)
    for path in {*root_directory.rglob("*")} - {parent_directory / "a", parent_directory, *parent_directory.parents}:
        assert Path(os.path.realpath(path)).is_relative_to(parent_directory / "in")
    assert ((parent_directory / "a").read_text(), (parent_directory / "a").stat().st_nlink) == ("original", 1)


MEMBERS = ("a", FILE, "a" * 600), ("b", FILE, "b")
VALID_TAR = build_tar(*MEMBERS)


@pytest.mark.parametrize(
    "data",
    [
        *(VALID_TAR[:end] for end in (0, 700, 1536, 1600, 2560)),
        VALID_TAR[:1536] + b"X" + VALID_TAR[1537:],
        build_tar(*MEMBERS, mode="w:gz")[:-4],
        build_tar(("a", tarfile.FIFOTYPE, "")),
        build_zip(*MEMBERS)[:-30],
        build_zip(*MEMBERS).replace(b"aaaa", b"aaab", 1),
    ],
    ids=len,
)
def test_corrupt_archive_is_rejected_instead_of_partially_extracted(write_file, tmp_path, data):
    with pytest.raises((ValueError, OSError), match=r"cannot ship .*side"):
        stage_files({ARCHIVES: str(write_file(data, "side"))}, tmp_path / "job")


@pytest.mark.servers
def test_files_and_archives_are_staged_from_s3(tmp_path):
    from pyarrow.fs import S3FileSystem

    file_system = S3FileSystem(endpoint_override=os.environ["MAPFOLD_TEST_S3"])
    directory = f"mapfold/{uuid4()}"
    for name, data in ("a b", b"a"), ("x.tar", VALID_TAR), ("x.zip", build_zip(*MEMBERS)):
        with file_system.open_output_stream(f"{directory}/{name}") as file:
            file.write(data)
    conf = {FILES: f"s3://{directory}/a b", ARCHIVES: f"s3://{directory}/x.tar,s3://{directory}/x.zip#z"}
    conf["fs.s3a.endpoint"] = os.environ["MAPFOLD_TEST_S3"]
    stage_files(conf, tmp_path / "job")
    with enter_task_directory(conf, tmp_path / "job", tmp_path / "attempt"):
        assert [Path(name).read_text() for name in ("a b", "x.tar/b", "z/b")] == ["a", "b", "b"]
