"""Pairs, counters and named outputs are thread-safe, and a forked child cannot write them."""

import decimal
import os
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mapfold
from helpers import SINGLE_ATTEMPT, TASK_COUNTERS, run_and_read, run_on_pairs, sum_counts
from mapfold import Input, Job, JobFailed, Mapper

SMALL_MEMORY = {"mapfold.memory": "200k", "mapfold.workers": 1, **SINGLE_ATTEMPT}
SKIP_BAD_RECORDS = {"mapfold.bad.records.max": 100, **SINGLE_ATTEMPT}

pytestmark = pytest.mark.usefixtures("inline_backend")


@pytest.fixture(autouse=True)
def shorten_switch_interval():
    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval_s)


def create_pairs(pair_count):
    return [(number, number) for number in range(pair_count)]


def run_in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


@pytest.mark.parametrize("conf", [pytest.param(SMALL_MEMORY, marks=pytest.mark.slow), SMALL_MEMORY | SKIP_BAD_RECORDS])
def test_concurrent_writes_and_yields_neither_lose_nor_corrupt_pairs(conf, tmp_path):
    class ThreadedWritingMapper(Mapper):
        def setup(self, context):
            self.pool = ThreadPoolExecutor(4)

        def map(self, key, value, context):
            self.pool.submit(self.write_numbers, range(key * 400, key * 400 + 200), context)
            yield from ((number, -number) for number in range(key * 400 + 200, key * 400 + 400))

        def write_numbers(self, numbers, context):
            for number in numbers:
                context.write(number, -number)
                context.counter("test", "writes").increment()
                context.output(f"side{number % 2}").write(number, -number)

    result = Job(mapper=ThreadedWritingMapper, conf=conf).run(Input(pairs=create_pairs(10)), tmp_path / "out")
    assert list(result.read()) == [(str(number), str(-number)) for number in range(4000)]
    assert result.counters["test"] == {"writes": 2000}
    assert result.counters[TASK_COUNTERS]["MAP_INPUT_RECORDS"] == 10
    lines = [line for path in (tmp_path / "out").glob("side*") for line in path.read_text().splitlines()]
    assert sorted(lines) == sorted(f"{number}\t{-number}" for number in range(4000) if number % 400 < 200)


@pytest.mark.slow
def test_a_generator_function_yields_while_its_threads_write():
    def write_numbers(numbers):
        write = mapfold.context().write
        for number in numbers:
            write(number, -number)

    def yield_and_write_concurrently(key, value):
        start = key * 2000
        threading.Thread(target=write_numbers, args=[range(start, start + 1000)]).start()
        yield from ((number, -number) for number in range(start + 1000, start + 2000))

    result = run_on_pairs(create_pairs(4), mapper=yield_and_write_concurrently, conf=SMALL_MEMORY)
    assert list(result.read()) == [(number, -number) for number in range(8000)]
    assert result.counters[TASK_COUNTERS]["MAP_INPUT_RECORDS"] == 4


def test_the_writes_of_a_joined_thread_keep_their_order():
    def write_between_yields(key, value):
        yield "key", 3 * key
        run_in_thread(mapfold.context().write, "key", 3 * key + 1)
        yield "key", 3 * key + 2

    assert run_and_read(create_pairs(30), mapper=write_between_yields) == [("key", number) for number in range(90)]


@pytest.mark.slow
def test_several_threads_may_iterate_the_context():
    class ConcurrentReadingMapper(Mapper):
        def run(self, context):
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(context.write_all, [context] * 4))

    assert run_and_read(create_pairs(3000), 3000, mapper=ConcurrentReadingMapper, conf=SMALL_MEMORY) == create_pairs(
        3000
    )


@pytest.mark.slow
def test_a_thread_inherits_the_context_of_its_parent_operator():
    class RequestServingMapper(Mapper):
        def setup(self, context):
            # A long-lived thread of the mapper, which responds while the combiner runs.
            type(self).requests = queue.SimpleQueue()
            threading.Thread(target=self.serve_requests, args=[context]).start()

        def serve_requests(self, context):
            for reply_queue in iter(self.requests.get, None):
                reply_queue.put(mapfold.context() is context)

        def map(self, key, value, context):
            # Unequal values fill the combine buffer, so the combiner runs before `cleanup`.
            run_in_thread(lambda: context.write_all([("key", 0), ("key", 2)] * 1000))

        def cleanup(self, context):
            self.requests.put(None)
            type(self).requests = None

    def sum_in_thread(key, values):
        if RequestServingMapper.requests:
            reply_queue = queue.SimpleQueue()
            RequestServingMapper.requests.put(reply_queue)
            mapfold.context().counter("is_mapper_context", str(reply_queue.get())).increment()
        mapfold.context().counter("precision", str(decimal.getcontext().prec)).increment()
        run_in_thread(lambda: mapfold.context().write(key, sum(values)))

    with decimal.localcontext(prec=11):
        result = run_on_pairs(
            create_pairs(5), mapper=RequestServingMapper, combiner=sum_in_thread, reducer=sum_counts, conf=SMALL_MEMORY
        )
    assert list(result.read()) == [("key", 10_000)]
    assert list(result.counters["is_mapper_context"]) == ["True"]
    assert list(result.counters["precision"]) == ["11"]


def test_a_bad_record_discards_the_writes_of_its_own_threads_only():
    class LateWritingMapper(Mapper):
        def setup(self, context):
            self.pool = ThreadPoolExecutor(2)
            self.second_record_event = threading.Event()

        def write_key(self, key):
            self.second_record_event.wait()
            mapfold.context().write(key, None)
            mapfold.context().counter("test", "writes").increment()

        def map(self, key, value, context):
            if key == 0:
                self.first_write_future = self.pool.submit(self.write_key, key)
                return
            self.second_record_event.set()
            self.first_write_future.result()
            self.pool.submit(self.write_key, key).result()
            run_in_thread(self.write_key, key)
            if key == 1:
                raise ValueError("bad record")

    result = run_on_pairs(create_pairs(3), mapper=LateWritingMapper, conf=SKIP_BAD_RECORDS)
    assert list(result.read()) == [(0, None), (2, None), (2, None)]
    assert result.counters["test"] == {"writes": 3}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_thread_that_outlives_its_bad_record_and_writes_fails_the_job():
    class SkippedRecordThreadMapper(Mapper):
        def map(self, key, value, context):
            self.skip_event = threading.Event()
            threading.Thread(target=lambda: self.skip_event.wait() and context.write(key, value)).start()
            raise ValueError("bad record")

        def cleanup(self, context):
            self.skip_event.set()

    with pytest.raises(JobFailed, match="was started during a bad record"):
        run_on_pairs(create_pairs(1), mapper=SkippedRecordThreadMapper, conf=SKIP_BAD_RECORDS)


@pytest.mark.slow
def test_a_bad_record_limit_adds_constant_work_for_each_counter():
    def count_executed_lines(record_count):
        def trace_counter_increments(key, value):
            if key == 0:
                line_counts = [0]

                def count_line(frame, event, argument):
                    line_counts[0] += 1
                    return count_line

                count_line.line_counts = line_counts
                sys.settrace(count_line)
            mapfold.context().counter("records", str(key)).increment()
            if key == record_count - 1:
                yield "lines", sys.gettrace().line_counts[0]
                sys.settrace(None)

        return dict(run_and_read(create_pairs(record_count), mapper=trace_counter_increments, conf=SKIP_BAD_RECORDS))[
            "lines"
        ]

    assert count_executed_lines(400) < 2.2 * count_executed_lines(200)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("conf", [SINGLE_ATTEMPT, pytest.param(SKIP_BAD_RECORDS, marks=pytest.mark.slow)])
def test_a_write_from_a_forked_child_raises(conf, tmp_path):
    def fork_and_write(key, value):
        context = mapfold.context()
        write = context.write
        increment = context.counter("test", "old").increment
        context.output("old").write(1, 1)
        write("parent", 1)
        operations = [
            lambda: write("child", 1),
            lambda: context.write_batch(["child"], [1]),
            lambda: context.output("old").write(1, 1),
            lambda: context.output("new").write(1, 1),
            increment,
            lambda: context.counter("test", "new").increment(),
        ]
        child_pid = os.fork()
        if child_pid == 0:
            rejection_count = 0
            try:
                for operation in operations:
                    with pytest.raises(RuntimeError, match="forked child"):
                        operation()
                    rejection_count += 1
            finally:
                os._exit(rejection_count)
        write("rejections", os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]))

    result = Job(mapper=fork_and_write, conf=conf).run(Input(values="a"), tmp_path / "out")
    assert dict(result.read()) == {"parent": "1", "rejections": "6"}
