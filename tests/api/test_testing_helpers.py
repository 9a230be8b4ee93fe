"""`mapfold.testing` runs the user's own objects in the calling thread, and leaves nothing behind."""

import gc
import os
import threading
from dataclasses import dataclass
from operator import itemgetter
from unittest.mock import Mock

import pytest

import mapfold
from mapfold import Input, Job, JobFailed, Mapper, Reducer, reducers
from mapfold.testing import create_context, create_values, run_job


def test_tasks_call_the_original_mock_in_the_calling_thread():
    translate_word = Mock(side_effect=lambda word: (word.upper(), threading.get_ident()))
    job = Job(mapper=lambda index, word: [translate_word(word)], conf={"mapfold.jit": "on"})
    result = run_job(job, enumerate("ba"))
    assert list(result.read()) == [("A", threading.get_ident()), ("B", threading.get_ident())]
    assert [call.args for call in translate_word.call_args_list] == [("b",), ("a",)]
    assert result.steps[0].maps == 1 and not result.steps[0].compilation


def test_chain_has_combiners_secondary_sort_named_outputs_and_counters():
    @dataclass
    class Visit:
        page: str

        def get_page(self):
            return self.page

    original_method = Visit.get_page

    def list_pages(user, visits):
        mapfold.context().counter("test", "users").increment()
        mapfold.context().output("first").write(user, visits[0])
        yield user, [visit.get_page() for visit in visits]

    deduplicate_visits = Mock(side_effect=lambda key, pages: [(key, pages[0])])
    first_job = Job(combiner=lambda key, pages: deduplicate_visits(key, pages), conf={"mapfold.combine.passes": 1})
    second_job = Job(
        mapper=lambda key, page: [(key, Visit(page))], group_key=itemgetter(0), reducer=list_pages, reducers=2
    )
    pairs = [(("ann", 2), "b"), (("bob", 1), "c"), (("ann", 1), "a"), (("ann", 2), "b")]
    result = run_job(first_job.then(second_job), pairs)
    assert sorted(result.read()) == [("ann", ["a", "b"]), ("bob", ["c"])]
    assert dict(result.read("first")) == {"ann": Visit("a"), "bob": Visit("c")}
    assert result.counters["test"] == {"users": 2}
    assert deduplicate_visits.called and Visit.get_page is original_method


def test_inputs_may_be_files_mappings_or_empty(write_file):
    inputs = [Input(write_file("a\n"), mapper=lambda offset, line: [(line, 1)]), Input(pairs={"a": 2})]
    assert list(run_job(Job(reducer=reducers.sum), inputs).read()) == [("a", 3)]
    assert list(run_job(Job(reducer=reducers.sum), []).read()) == []
    with pytest.raises(TypeError, match="takes a Job"):
        run_job(len, [])


def test_failure_has_the_original_exception_and_is_not_retried():
    original_error = KeyError("missing")
    look_up = Mock(side_effect=original_error)
    with pytest.raises(JobFailed) as exception_info:
        run_job(Job(mapper=lambda key, value: look_up(value)), [("k", "v")])
    assert exception_info.value.__cause__ is original_error and look_up.call_count == 1
    assert exception_info.value.failure.record == "('k', 'v')" and not exception_info.value.hints


def test_nothing_outlives_a_result_a_failure_or_an_interrupt(isolated_scratch_directory):
    load_model = Mock(return_value=1)
    load_once = mapfold.per_worker(lambda: load_model())
    process_state = threading.Thread.start, dict(os.environ), os.getcwd()
    for _ in range(2):
        run_job(Job(mapper=lambda key, value: [(key, load_once())]), {1: 1, 2: 2})
    for error, error_class in (ValueError(), JobFailed), (KeyboardInterrupt(), KeyboardInterrupt):
        raise_error = Mock(side_effect=error)
        with pytest.raises(error_class):
            run_job(Job(mapper=lambda key, value, raise_error=raise_error: raise_error()), {1: 1})
    gc.collect()
    assert load_model.call_count == 2
    assert process_state == (threading.Thread.start, dict(os.environ), os.getcwd())
    assert list(isolated_scratch_directory.parent.rglob("*")) == [isolated_scratch_directory]
    with pytest.raises(RuntimeError, match="inside a running task"):
        mapfold.context()


def test_context_records_a_mapper(tmp_path):
    class WordCollector(Mapper):
        def setup(self, context):
            self.words = [context.conf["test.prefix"]]

        def map(self, offset, word, context):
            self.words.append(word)
            mapfold.context().counter("test", "words").increment()
            context.output("sizes").write(word, len(word))
            yield context.input_file, self.words

        def cleanup(self, context):
            context.status = str(context.work_folder)

    records = [(0, "a"), (2, "bc")]
    with create_context(records, conf={"test.prefix": ">"}, input_file="in", work_directory=tmp_path) as context:
        WordCollector().run(context)
    assert context.pairs == [("in", [">", "a"]), ("in", [">", "a", "bc"])]
    assert context.outputs == {"sizes": [("a", 1), ("bc", 2)]}
    assert context.counters == {"test": {"words": 2}} and context.status == str(tmp_path)


def test_context_records_a_reducer_and_rejects_what_a_task_would():
    context = create_context()
    Reducer().reduce("ann", create_values([(("ann", 1), "a"), (("ann", 2), "b")]), context)
    assert context.pairs == [(("ann", 1), "a"), (("ann", 2), "b")]
    with pytest.raises(ValueError, match="US"):
        context.write_all(("US", "CA"))
    with pytest.raises(AttributeError, match="stores no user state"):
        context.total = 0
    with pytest.raises(ValueError, match="work_directory"):
        _ = context.work_folder
