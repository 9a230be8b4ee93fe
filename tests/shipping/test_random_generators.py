"""Tasks never share a stream of random numbers silently."""

import functools
import random
import sys
from random import randint
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.random import rand

import mapfold
from helpers import SINGLE_ATTEMPT, TINY_BUDGET, run_and_read
from mapfold import JobFailed

pytestmark = pytest.mark.usefixtures("inline_backend")

THREE_RECORDS = [(index, None) for index in range(3)]


def draw_in_three_tasks(draw_number):
    pairs = run_and_read(THREE_RECORDS, 1, mapper=lambda key, value: [(key, draw_number())], conf=SINGLE_ATTEMPT)
    return [value for _, value in pairs]


def create_used_generator():
    generator = random.Random()
    generator.random()
    return generator


@pytest.fixture
def write_module(write_file, tmp_path, monkeypatch):
    """Write the module `sampling`, which each attempt imports again, as in a worker."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(
        "mapfold.shipping.job_package.unload_user_modules", lambda user_packages: sys.modules.pop("sampling", None)
    )
    return lambda source: write_file(source, "sampling.py")


@pytest.mark.slow
@pytest.mark.parametrize(
    "draw_number",
    [
        random.random,
        functools.partial(randint, 0, 2**60),
        lambda draw_number=rand: draw_number(),
        random.Random().random,
        np.random.default_rng().random,
        np.random.RandomState().rand,
        lambda generators={"a": [np.random.Generator(np.random.Philox())]}: generators["a"][0].random(),  # noqa: B008
        lambda generator=np.random.default_rng(): generator.spawn(1)[0].random(),  # noqa: B008
    ],
)
def test_a_global_or_unseeded_generator_differs_in_each_task(draw_number):
    assert len(set(draw_in_three_tasks(draw_number))) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "shared_rng",
    [
        random.Random(7),
        create_used_generator(),
        np.random.default_rng(7),
        np.random.default_rng(0x8C3C010CB4754C905776BDAC5EE7501),
        np.random.RandomState(7),
    ],
)
def test_a_draw_from_a_seeded_generator_fails_with_its_name_and_the_fixes(shared_rng):
    with pytest.raises(JobFailed, match=r"generator shared_rng, .*context\(\)\.random"):
        draw_in_three_tasks(lambda: shared_rng.random())


@pytest.mark.slow
def test_a_seeded_generator_is_accepted_where_no_stream_is_shared():
    generator = random.Random(7)

    def seed_and_draw(key, value):
        generator.seed(key)
        yield key, generator.random()

    assert draw_in_three_tasks(lambda: generator is not None) == [True] * 3
    assert run_and_read(THREE_RECORDS, 1, mapper=seed_and_draw) == [
        (key, random.Random(key).random()) for key in range(3)
    ]
    pairs = run_and_read(THREE_RECORDS, reducer=lambda key, values: [(key, generator.random())], conf=TINY_BUDGET)
    assert pairs == [(key, generator.random()) for key in range(3)]


@pytest.mark.slow
@pytest.mark.parametrize("create_generator", [random.Random, np.random.RandomState])
def test_a_generator_may_be_seeded_through_a_parameter(create_generator):
    shared_rng = create_generator(7)

    def seed_and_draw(generator, seed):
        generator.seed(seed)
        return generator.random()

    pairs = run_and_read(THREE_RECORDS, 1, mapper=lambda key, value: [(key, seed_and_draw(shared_rng, key))])
    assert pairs == [(key, create_generator(key).random()) for key in range(3)]


@pytest.mark.slow
def test_reading_an_attribute_named_seed_does_not_allow_a_shared_stream():
    options = SimpleNamespace(seed=7, generator=random.Random(7))
    with pytest.raises(JobFailed, match="generator options,"):
        draw_in_three_tasks(lambda: options.seed + options.generator.random())


def import_and_draw():
    import sampling

    return sampling.draw()


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", ["from random import random as draw, seed; seed(7)", "import random; draw = random.Random().random"]
)
def test_a_module_that_only_tasks_import_differs_in_each_task(write_module, source):
    write_module(source)
    assert len(set(draw_in_three_tasks(import_and_draw))) == 3


@pytest.mark.slow
def test_a_seeded_generator_in_a_module_that_only_tasks_import_is_rejected(write_module):
    write_module("import random\nRNG = random.Random(7)\ndef draw(): return RNG.random()")
    with pytest.raises(JobFailed, match=r"generator sampling\.RNG,"):
        draw_in_three_tasks(import_and_draw)


@pytest.mark.slow
def test_context_random_differs_by_task_and_job_and_repeats_on_a_retry(tmp_path):
    def draw_and_retry(key, value):
        context = mapfold.context()
        number = context.random.random()
        if context.attempt == 0:
            (tmp_path / context.task_id).write_text(repr(number))
            raise OSError("retry")
        yield number, float((tmp_path / context.task_id).read_text())

    pairs = run_and_read(THREE_RECORDS, 1, mapper=draw_and_retry) + run_and_read(
        THREE_RECORDS, 1, mapper=draw_and_retry
    )
    assert len(dict(pairs)) == 6
    assert all(retry_number == first_number for retry_number, first_number in pairs)
