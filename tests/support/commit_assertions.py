"""Helpers and assertions for commit tests, on any file system."""

import itertools
import os
import pickle
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from helpers import SINGLE_ATTEMPT, tokenize_line
from mapfold import Configuration, Job, JobFailed
from mapfold.fs.listing import list_directory
from mapfold.fs.paths import get_base_name, join_path
from mapfold.fs.registry import get_file_system, open_file
from mapfold.history.run_records import read_run_records
from mapfold.history.store import HistoryStore

OLD_FILES = {"_SUCCESS": b"", "part-0": b"old 0", "part-1": b"old 1", "year=1/part-2": b"old 2"}
NEW_FILES = {"_SUCCESS": b"", "part-0": b"new 0", "year=2/part-1": b"new 1"}
MUTATING_METHODS = "create_empty", "copy", "delete_file", "delete_directory", "create_directory", "rename", "sync"


def read_tree(directory, conf=None):
    """Return the content of every file under `directory`, by relative path."""
    conf = conf or {}
    files = {}
    entries = []
    with suppress(FileNotFoundError):
        entries = list_directory(directory, conf)
    for entry in entries:
        name = get_base_name(entry.path)
        if entry.is_directory:
            files |= {f"{name}/{path}": content for path, content in read_tree(entry.path, conf).items()}
        else:
            with open_file(entry.path, conf) as file:
                files[name] = file.read()
    return files


def check_only_committed_output_is_overwritten(root_url, input_url, other_directory, output_alias):
    """Check the rules of `overwrite` for `root_url`/out, and return the resulting tree of `root_url`.

    Args:
        root_url: A directory that contains only `input_url` and `other_directory`.
        input_url: The URL of the input file, `in.txt`.
        other_directory: The name of a directory that is not a job's output, and contains only the file `a`.
        output_alias: Another URL of the output directory.
    """
    output_url = f"{root_url}/out"
    Job(mapper=tokenize_line, reducers=3).run(input_url, output_url)
    with pytest.raises(FileExistsError, match="Choose another"):
        Job(mapper=tokenize_line).run(input_url, output_url)
    Job(mapper=tokenize_line).run(input_url, output_url, overwrite=True)
    original_tree = read_tree(root_url)
    assert list(original_tree) == sorted(["in.txt", f"{other_directory}/a", "out/_SUCCESS", "out/part-r-00000"])
    for inputs, output in (
        (output_alias, output_url),
        (input_url, f"{root_url}/{other_directory}"),
        (output_url, input_url),
    ):
        with pytest.raises(FileExistsError, match="never overwritten"):
            Job().run(inputs, output, overwrite=True)
    return original_tree


def stage_job(committer, files):
    """Drive `committer` up to `commit_job`, with one task for each of `files`, and return `committer`.

    The task with index N has the committed attempt `wonN` and the uncommitted attempt `lostN`.
    """
    committer.setup_job()
    for index, name in enumerate(files.keys() - {"_SUCCESS"}):
        for attempt, file_name in {f"won{index}": name, f"lost{index}": f"{name}-speculative"}.items():
            path = committer.setup_task(attempt, Path(tempfile.gettempdir())) / file_name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(files[name])
            committer.seal_task(attempt)
        committer.commit_task(f"won{index}")
    return committer


@contextmanager
def inject_fault(monkeypatch, path, fault, fault_index, method_names=(*MUTATING_METHODS, "upload")):
    """Fail call `fault_index` of `method_names` on the file system of `path`, and yield the calls' indices.

    With `unanswered` the call takes effect first. After a `crash`, all later calls fail too.
    """
    file_system_class = type(get_file_system(path, {}))
    call_counter = itertools.count()
    call_indices = []

    def wrap_method(method):
        def call_with_fault(*args):
            call_index = next(call_counter)
            call_indices.append(call_index)
            if call_index < fault_index or (call_index > fault_index and fault != "crash"):
                return method(*args)
            if fault == "unanswered":
                method(*args)
            raise OSError("injected fault")

        return call_with_fault

    with monkeypatch.context() as patch:
        for name in filter(vars(file_system_class).__contains__, method_names):
            patch.setattr(file_system_class, name, wrap_method(getattr(file_system_class, name)))
        yield call_indices


def check_overwrite_with_faults(create_committer, root_directory, monkeypatch, fault):
    """Inject `fault` into each mutating file system call of an overwrite in turn, until the commit succeeds.

    With `refused` the call fails without effect, and with `unanswered` after taking effect. After a `crash`
    all later calls fail too, and a copy of the committer from before the commit must clean up.
    """
    file_system_class = type(get_file_system(root_directory, {}))
    for fault_index in itertools.count():
        output = join_path(root_directory, f"{fault_index}/out")
        stage_job(create_committer(output, "old"), OLD_FILES).commit_job()
        committer = stage_job(create_committer(output, "new", overwrite=True), NEW_FILES)
        pickled_committer = pickle.dumps(committer)

        with inject_fault(monkeypatch, root_directory, fault, fault_index, MUTATING_METHODS) as call_indices:
            try:
                committer.commit_job()
                has_succeeded = True
            except OSError:
                has_succeeded = False
                with suppress(OSError):
                    committer.abort_job()
        output_files = {name: data for name, data in read_tree(output).items() if not name.startswith("_committing")}
        if has_succeeded:
            assert output_files == NEW_FILES, fault_index
        elif fault == "crash":
            assert output_files in (OLD_FILES, NEW_FILES) or "_SUCCESS" not in output_files, fault_index
            assert (
                output_files in (OLD_FILES, NEW_FILES)
                or read_tree(join_path(root_directory, f"{fault_index}/.mapfold-new/replaced")) == OLD_FILES
            ), fault_index
            for cleanup_method in ["suspend_job", "abort_job", "abort_job"][fault_index % 2 :]:
                getattr(pickle.loads(pickled_committer), cleanup_method)()
                assert read_tree(output) == (NEW_FILES if output_files == NEW_FILES else OLD_FILES), fault_index
            assert len(read_tree(join_path(root_directory, str(fault_index)))) == len(read_tree(output)), fault_index
        else:
            # The final rename is not rolled back, because its output is complete and may be in use.
            assert output_files == OLD_FILES or (output_files == NEW_FILES and hasattr(file_system_class, "rename")), (
                fault_index
            )
            assert len(read_tree(join_path(root_directory, str(fault_index)))) == len(output_files), fault_index
        if len(call_indices) <= fault_index:
            assert has_succeeded and fault_index > 5
            return


def clean_all_runs():
    """Remove every run, as `mapfold job clean` does."""
    history = HistoryStore.from_conf(Configuration())
    for record in read_run_records(history):
        record.remove(history)


def make_resumable_job(flag_path, **options):
    """Return a job that counts the words a, b and c in one reducer each. The last fails while `flag_path` exists."""

    def sum_unless_flagged(word, counts):
        assert word != "c" or not flag_path.exists()
        yield word, sum(counts)

    flag_path.touch()
    options |= {"partitioner": lambda word, count: "abc".index(word), "conf": SINGLE_ATTEMPT | {"mapfold.workers": 1}}
    return Job(mapper=tokenize_line, reducer=sum_unless_flagged, reducers=3, **options)


def check_resume(input_path, root_directory, flag_path, output_format):
    """Assert that a resumed job reuses the intact task outputs, and recomputes one whose files were deleted."""
    job = make_resumable_job(flag_path, output_format=output_format)
    output = join_path(root_directory, "out")
    with pytest.raises(JobFailed):
        job.run(input_path, output)
    [deleted_name] = [
        name for name in read_tree(root_directory) if "part-r-00000" in name and not name.endswith("index")
    ]
    get_file_system(root_directory, {}).delete_directory(join_path(root_directory, deleted_name.partition("/part")[0]))
    flag_path.unlink()
    result = job.run(input_path, output, resume=True)
    assert (result.steps[0].reused_maps, result.steps[0].reused_reduces) == (1, 1)
    assert list(result.read()) == [("a", 1), ("b", 1), ("c", 1)]
    assert all(name.startswith("out/") for name in read_tree(root_directory))


def crash_driver_at(run_python, method, input_path, output, overwrite=False, conf=None):
    """Run a word count in another process, which exits without cleanup on a call to `method` (a dotted path)."""
    script = f"""
        import os, pkgutil, sys
        sys.path.insert(0, {os.path.dirname(__file__)!r})
        import mapfold.driver.handle
        from inline_backend import InlineBackend
        from helpers import sum_counts, tokenize_line

        mapfold.driver.handle.start_backend = InlineBackend
        owner, _, name = {method!r}.rpartition(".")
        setattr(pkgutil.resolve_name(owner), name, lambda *args: os._exit(9))
        job = mapfold.Job(mapper=tokenize_line, reducer=sum_counts, conf={conf!r})
        job.run({str(input_path)!r}, {output!r}, overwrite={overwrite})
    """
    process = run_python(script=script)
    assert process.returncode == 9, process.stderr
