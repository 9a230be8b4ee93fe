"""Scripts may use recent Python features: deferred annotations, type aliases, lazy imports and sentinels."""

import sys
import textwrap

import pytest

from mapfold.udf.fingerprint import compute_fingerprint

requires_python_315 = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")

RUN_JOB_SOURCE = """
import mapfold
print(list(mapfold.Job(mapper=mapper, conf={"mapfold.workers": 1}).run(mapfold.Input(pairs={"a": 1})).read()))
"""


@pytest.fixture
def run_mapper_script(run_python):
    """Return a function that runs a script's `mapper` on the record ("a", 1), and returns the printed output."""

    def run_script(script):
        process = run_python(script=textwrap.dedent(script) + RUN_JOB_SOURCE)
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    return run_script


def test_annotations_may_name_what_only_a_type_checker_imports(run_python):
    script = """
        import dataclasses, threading, typing
        from mapfold import Input, Job, Reducer

        if typing.TYPE_CHECKING:
            from collections.abc import Iterator
            from decimal import Decimal
            from mapfold import Context

        lock = threading.Lock()  # An unused global of each annotation, which must not be shipped.

        @dataclasses.dataclass
        class PriceRecord:
            amount: Decimal | int

        class NameKey(typing.NamedTuple):
            name: str | Decimal

        def mapper(key: str, value: Decimal, *, step=1) -> Iterator[tuple[NameKey, PriceRecord]]:
            yield NameKey(key), PriceRecord(value + step)

        class SumReducer(Reducer):
            def reduce(self, key: NameKey, prices: Iterator[PriceRecord], context: Context) -> None:
                context.write(mapper.__annotations__["value"], PriceRecord(sum(price.amount for price in prices)))

        job = Job(mapper=mapper, reducer=SumReducer, conf={"mapfold.workers": 1})
        print(list(job.run(Input(pairs={"a": 1})).read()))
        assert mapper.__annotate__ is not None
    """
    process = run_python(script=script)
    assert (process.returncode, process.stdout) == (0, "[('Decimal', PriceRecord(amount=2))]\n"), process.stderr


@pytest.mark.slow
def test_committer_may_have_unresolvable_annotations(run_python):
    script = """
        import mapfold

        class PrintingCommitter(mapfold.Committer):
            def commit_job(self) -> Unknown:
                print("committed")

        class PrintingOutputFormat(mapfold.NullOutputFormat):
            def committer(self, output, conf):
                return PrintingCommitter()

        job = mapfold.Job(output_format=PrintingOutputFormat(), conf={"mapfold.workers": 1})
        job.run(mapfold.Input(pairs={"a": 1}), "out")
    """
    process = run_python(script=script)
    assert (process.returncode, process.stdout) == (0, "committed\n"), process.stderr


def test_class_annotations_and_typing_constructs_of_a_script_are_shipped(run_mapper_script):
    script = """
        import functools, typing
        from collections.abc import Callable

        type Pair[T] = tuple[str, T]
        type Tree = list[Tree] | int
        UserId = typing.NewType("UserId", int)

        class AnnotatedRow:
            size: float

        @functools.singledispatch
        def describe_type(value):
            return "other"

        @describe_type.register
        def _(value: int):
            return "int"

        def double_result[**P, *Ts](function: Callable[P, int], *rest: *Ts) -> Callable[P, Tree]:
            return lambda value: 2 * function(value)

        def mapper(key, value) -> list[Pair[int]]:
            size = typing.get_type_hints(AnnotatedRow)["size"](double_result(UserId)(value))
            return [(describe_type(value), size), (describe_type(key), Pair.__value__[int] == tuple[str, int])]
    """
    assert run_mapper_script(script) == "[('int', 2.0), ('other', True)]"


@pytest.mark.slow
def test_a_variable_referenced_through_singledispatch_has_the_drivers_value(run_mapper_script, write_file):
    library = """
        import functools
        SCALE = 1
        scale_value = functools.singledispatch(lambda value: None)
        scale_value.register(int, lambda value: value * SCALE)
        def mapper(key, value):
            yield key, scale_value(value)
    """
    write_file(textwrap.dedent(library), "library.py")
    assert run_mapper_script("import library\nlibrary.SCALE = 10\nmapper = library.mapper") == "[('a', 10)]"


@requires_python_315
def test_a_variable_referenced_through_a_lazy_import_has_the_drivers_value(run_mapper_script, write_file):
    write_file("SCALE = STEP = 1", "options.py")
    write_file(
        "lazy import options\nlazy from options import STEP\nscale_value = lambda n: n * options.SCALE + STEP",
        "sums.py",
    )
    write_file("lazy import sums\nlazy import absent\ndef mapper(k, v): yield k, sums.scale_value(v)", "library.py")
    script = "import options\nfrom library import mapper\noptions.SCALE, options.STEP = 10, 5"
    assert run_mapper_script(script) == "[('a', 15)]"


@requires_python_315
def test_a_script_may_have_lazy_imports_and_sentinels(run_mapper_script):
    script = """
        lazy import xml.dom.minidom
        lazy from json import dumps
        lazy import absent
        MISSING = sentinel("MISSING")

        def mapper(key, value, default=MISSING):
            yield xml.dom.minidom.parseString("<b/>").firstChild.tagName, dumps([default is MISSING, repr(default)])
    """
    assert run_mapper_script(script) == """[('b', '[true, "MISSING"]')]"""


@requires_python_315
def test_failed_lazy_import_that_the_job_needs_is_reported(run_python):
    process = run_python(script="lazy import absent\ndef mapper(k, v): yield k, absent.x" + RUN_JOB_SOURCE)
    assert "No module named 'absent'" in process.stderr
    assert "locks" not in process.stderr


def test_fingerprint_detects_a_changed_alias_despite_an_unresolvable_annotation():
    def compute_mapper_fingerprint(alias_value):
        namespace = {"__name__": "__main__"}
        exec(f"type Alias = {alias_value}", namespace)
        source = "class AnnotatedRow:\n    x: Unknown\ndef mapper(k, v): yield AnnotatedRow, Alias.__value__(v)"
        exec(source, namespace)
        return compute_fingerprint(namespace["mapper"])

    assert compute_mapper_fingerprint("int") == compute_mapper_fingerprint("int") != compute_mapper_fingerprint("float")
