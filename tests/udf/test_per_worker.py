"""A `per_worker` function runs once for each worker, and its value is never stale."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum

import pytest

from mapfold import Input, Job, JobFailed, Mapper, context, per_worker
from mapfold.task import loader_cache
from mapfold.task.operators import find_reducer_state

# The inline backend makes this process the only worker, for all runs of a test.
pytestmark = pytest.mark.usefixtures("inline_backend")


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setattr(loader_cache, "_entries", {})


def count_load():
    context().counter("test", "loads").increment()


def run_maps(get_value, conf=None):
    """Call `get_value(index)` in four map tasks, and return the distinct values and the number of loads."""
    job = Job(mapper=lambda index, _: [(index, get_value(index))], reducers=0, conf=conf)
    result = job.run(Input(values=range(4)))
    assert result.steps[0].maps == 4
    return {value for _, value in result.read()}, result.counters.get("test", {}).get("loads", 0)


def make_file_loader(path):
    @per_worker
    def load_text():
        count_load()
        with open(path) as file:
            return file.read()

    return load_text


def test_value_is_loaded_once_for_each_set_of_arguments():
    @per_worker
    def load_scaled(number, factor=10):
        count_load()
        return number * factor

    assert run_maps(lambda index: load_scaled(index % 2) + load_scaled(number=1, factor=10)) == ({10, 20}, 2)


def test_changes_reach_neither_a_retry_nor_the_next_run():
    @per_worker
    def load_seen_values():
        return set()

    def keep_new_value(index, value):
        if value not in load_seen_values():
            load_seen_values().add(value)
            yield value, None
        if context().attempt == 0 and context().conf.get("test.fails"):
            raise OSError("transient")

    for conf in ({}, {}, {"test.fails": "true"}):
        result = Job(mapper=keep_new_value, conf=conf).run(Input(values=["a"]))
        assert (list(result.read()), result.steps[0].failed_attempts) == ([("a", None)], len(conf))


def test_threads_share_one_load():
    @per_worker
    def load_token():
        count_load()
        return object()

    def count_distinct_tokens(index):
        barrier = threading.Barrier(4)
        with ThreadPoolExecutor(4) as pool:
            return len(set(pool.map(lambda _: (barrier.wait(), load_token())[1], range(4))))

    assert run_maps(count_distinct_tokens) == ({1}, 1)


def test_value_of_the_driver_is_not_shipped():
    @per_worker
    def load_lock():
        return threading.Lock()

    assert load_lock() is load_lock()
    with load_lock():
        assert run_maps(lambda index: load_lock().locked())[0] == {False}


def test_next_run_reloads_only_if_the_file_or_the_code_has_changed(write_file):
    load_text = make_file_loader(str(write_file("old")))

    @per_worker
    def load_upper():
        return load_text().upper()

    assert run_maps(lambda index: load_text() + load_upper()) == ({"oldOLD"}, 1)
    assert run_maps(lambda index: load_upper()) == ({"OLD"}, 0)
    write_file("newer")
    assert run_maps(lambda index: load_upper()) == ({"NEWER"}, 1)
    load_other_text = make_file_loader(str(write_file("other", "other.txt")))
    assert run_maps(lambda index: load_other_text()) == ({"other"}, 1)


@pytest.mark.slow
def test_next_run_reloads_what_depends_on_its_settings_or_shipped_files(write_file):
    @per_worker
    def load_setting(task_context):
        count_load()
        return task_context.conf["test.name"]

    load_text = make_file_loader("model")
    for name in "ab":
        assert run_maps(lambda index: load_setting(context()), {"test.name": name}) == ({name}, 1)
    for name in "ab":
        conf = {"mapreduce.job.cache.files": f"{write_file(name, name)}#model"}
        assert run_maps(lambda index: load_text(), conf) == ({name}, 1)


@pytest.mark.slow
def test_next_run_reloads_what_native_code_has_read(write_file):
    path = str(write_file("old"))

    @per_worker
    def load_bytes():
        import pyarrow

        count_load()
        return pyarrow.OSFile(path).read()

    assert run_maps(lambda index: load_bytes()) == ({b"old"}, 1)
    write_file("new")
    assert run_maps(lambda index: load_bytes()) == ({b"new"}, 1)


@pytest.mark.slow
def test_replaced_and_unused_values_are_released():
    @per_worker
    def load_model(version):
        return threading.Event()

    for version in range(2):
        run_maps(lambda index, version=version: load_model(version).is_set())
    [model_reference] = [weakref.ref(entry.value) for entry in loader_cache._entries.values()]
    for _ in range(loader_cache._RETAINED_RUN_COUNT):
        Job(reducers=0).run(Input(values=[0]))
    gc.collect()
    assert model_reference() is None


def test_value_has_the_classes_of_each_attempt():
    @dataclass(frozen=True)
    class Point:
        x: int

    class Color(Enum):
        RED = 1

    @per_worker
    def load_points():
        count_load()
        return {"origin": [Point(0)]}

    load_color = per_worker(lambda: Color.RED)
    assert run_maps(lambda index: load_points()["origin"] == [Point(0)]) == ({True}, 1)
    assert run_maps(lambda index: load_color() is Color.RED)[0] == {True}


def test_method_is_loaded_once():
    class ModelMapper(Mapper):
        @per_worker
        def load_model(self):
            count_load()
            return 1

        def map(self, key, value, context):
            context.write(key, self.load_model())

    assert Job(mapper=ModelMapper).run(Input(values=range(4))).counters["test"] == {"loads": 1}

    class TaskModelMapper(ModelMapper):
        def setup(self, context):
            self.task_id = context.task_id

    assert Job(mapper=TaskModelMapper).run(Input(values=range(4))).counters["test"] == {"loads": 4}
    assert len(loader_cache._entries) == 1


@pytest.mark.parametrize(("new_text", "reused_map_count"), [(None, 4), ("newer", 0)])
def test_resume_reuses_no_map_that_used_a_changed_file(write_file, tmp_path, new_text, reused_map_count):
    load_text = make_file_loader(str(write_file("old")))
    paths = [write_file("line\n", f"in/{index}.txt") for index in range(4)]

    def run_job(reducer):
        job = Job(mapper=lambda offset, line: [(load_text(), 1)], reducer=reducer)
        return job.run(paths, tmp_path / "out", resume=True)

    with pytest.raises(JobFailed):
        run_job(lambda text, counts: 1 / 0)
    if new_text:
        write_file(new_text)
    result = run_job(lambda text, counts: [(text, sum(counts))])
    assert list(result.read()) == [(new_text or "old", "4")]
    assert result.steps[0].reused_maps == reused_map_count


def test_reducer_that_calls_a_loader_is_stateless():
    paths = {"model": "model.bin"}
    load_model = per_worker(lambda: paths["model"])
    assert find_reducer_state(lambda key, values: [(key, load_model())]) is None


@pytest.mark.slow
def test_workers_load_once_from_a_script_and_from_a_module(run_python, write_file):
    module_source = """
import dataclasses, os, mapfold
@dataclasses.dataclass
class Model:
    pid: int
@mapfold.per_worker
def load_model():
    mapfold.context().counter("module", str(os.getpid())).increment()
    return Model(os.getpid())
"""
    write_file(module_source, "models.py")
    script = """
        import os, mapfold, models

        @mapfold.per_worker
        def load_number():
            mapfold.context().counter("script", str(os.getpid())).increment()
            return 1

        def score(index, value):
            assert models.load_model() == models.Model(os.getpid())
            yield index, load_number()

        job = mapfold.Job(mapper=score, reducers=0, conf={"mapfold.workers": 2, "mapfold.jit": "on"})
        with mapfold.warm_workers():
            counters = [job.run(mapfold.Input(values=range(16))).counters for _ in range(2)]
        for group in "script", "module":
            loads = [item for totals in counters for item in totals.get(group, {}).items()]
            assert 1 <= len(loads) == len(dict(loads)) <= 2 and all(count == 1 for _, count in loads), loads
    """
    process = run_python(script=script)
    assert process.returncode == 0, process.stderr
