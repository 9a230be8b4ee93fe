"""Machine code is reused only if nothing that determines it has changed, and a job runs without a usable cache."""

import os
import sys
import time
from pathlib import Path

import pytest

from mapfold.native import code_cache, intrinsics, language
from mapfold.native.code_cache import CompiledUnit
from mapfold.native.language import compile_source

SCRIPT = """
import sys
from mapfold.native.language import kernel, linked_kernel

@linked_kernel
def double(number: int) -> int:
    return 2 * number

@kernel
def quadruple(number: int) -> int:
    return double(double(number))

print(quadruple(3), "compiled" if "mapfold.native.compiler" in sys.modules else "cached")
"""
SOURCE = """
class CounterState(NativeStruct):
    increment: int = 1

@kernel
def read_first(data: Array[uint8]) -> int:
    return view_array(data, ITEM_TYPE)[0] + OFFSET

@kernel
def run(data: Array[uint8]) -> int:
    return read_first(data) + CounterState().increment
"""
UNIT = CompiledUnit(b"code", False, [])


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return code_cache.get_cache_directory()


def test_a_later_process_loads_cached_code_and_recompiles_a_corrupt_dependency(cache_directory, run_python):
    assert run_python(script=SCRIPT).stdout == "12 compiled\n"
    assert run_python(script=SCRIPT).stdout == "12 cached\n"
    assert cache_directory.stat().st_mode & 0o077 == 0
    for path in list(cache_directory.iterdir()):
        content = path.read_bytes()
        path.write_bytes(content[:-9] + b"corrupted")
        assert run_python(script=SCRIPT).stdout == "12 compiled\n"
        assert not path.read_bytes().endswith(b"corrupted")


@pytest.mark.skipif(sys.platform != "linux", reason="perf maps exist only on Linux")
def test_the_perf_map_names_a_kernel_if_perf_support_is_enabled(run_python):
    process = run_python(script=SCRIPT + "import os; print(os.getpid())", env=os.environ | {"PYTHONPERFSUPPORT": "1"})
    map_path = Path(f"/tmp/perf-{process.stdout.split()[-1]}.map")
    map_text = map_path.read_text()
    map_path.unlink()
    assert " kernel::quadruple\n" in map_text


def test_kernels_run_if_the_cache_cannot_be_created(cache_directory, write_file, run_python):
    write_file("a file in place of the directory", "cache")
    assert run_python(script=SCRIPT).stdout == "12 compiled\n"


@pytest.mark.parametrize(
    ("source", "constants", "expected"),
    [
        (SOURCE, {"OFFSET": 10}, 266),
        (SOURCE, {"ITEM_TYPE": language.int8}, 0),
        (SOURCE.replace("] + OFFSET", "] * OFFSET"), {}, 1),
        (SOURCE.replace("int = 1", "int = 2"), {}, 257),
    ],
    ids=["constant", "type", "callee", "default"],
)
def test_a_change_at_any_depth_selects_other_code(source, constants, expected):
    namespace = vars(intrinsics) | vars(language) | {"OFFSET": 0, "ITEM_TYPE": language.uint8}
    assert compile_source(SOURCE, namespace)["run"](b"\xff") == 256
    assert compile_source(source, namespace | constants)["run"](b"\xff") == expected


def test_an_entry_with_another_key_or_unsafe_permissions_is_ignored(cache_directory):
    code_cache.write_unit("a", UNIT)
    assert code_cache.read_unit("a") == UNIT
    code_cache.get_unit_path("b").hardlink_to(code_cache.get_unit_path("a"))
    assert code_cache.read_unit("b") is None
    code_cache.get_unit_path("a").chmod(0o666)
    assert code_cache.read_unit("a") is None


def test_a_file_reveals_neither_the_constants_of_its_unit_nor_its_key(cache_directory):
    code_cache.write_unit("unit-key", CompiledUnit(b"password", False, []))
    [path] = cache_directory.iterdir()
    assert b"password" not in path.read_bytes()
    assert "unit-key" not in path.name


def test_old_entries_are_pruned(cache_directory, monkeypatch):
    monkeypatch.setattr(code_cache, "_PRUNING_NAME_PREFIX", "")
    code_cache.write_unit("expired", UNIT)
    code_cache.write_unit("recent", UNIT)
    os.utime(code_cache.get_unit_path("expired"), (0, time.time() - 31 * 86_400))
    code_cache.write_unit("new", UNIT)
    assert set(cache_directory.iterdir()) == set(map(code_cache.get_unit_path, ["new", "recent"]))


def test_the_annotation_of_a_generated_variable_selects_other_code():
    template = "@kernel\ndef run(value: int) -> float:\n    result: {} = value\n    return result * result\n"
    results = [compile_source(template.format(name), vars(language))["run"](2**32) for name in ("int64", "float")]
    assert results == [0.0, 2.0**64]


def test_classes_of_one_name_are_distinct_constants():
    source = "@kernel\ndef has_class(value: Borrowed) -> bool:\n    return get_type(value) is Item\n"
    for item_class in type("Item", (), {}), type("Item", (), {}):
        namespace = vars(intrinsics) | vars(language) | {"Item": item_class}
        assert compile_source(source, namespace)["has_class"](item_class())


def test_a_process_compiles_other_units_while_one_is_locked_and_then_reads_it(cache_directory):
    lock_path = code_cache.get_unit_path("locked").with_suffix(".lock")
    cache_directory.mkdir(parents=True)
    lock_path.touch()
    other_unit = CompiledUnit(b"from the owner of the lock", False, [])

    def compile_while_owner_finishes():
        code_cache.write_unit("locked", other_unit)
        lock_path.unlink()
        return UNIT

    units = code_cache.fill_entries({"locked": lambda: UNIT, "free": compile_while_owner_finishes})
    assert units == {"locked": other_unit, "free": UNIT}
    assert not list(cache_directory.glob("*.lock"))


def test_the_lock_of_a_killed_process_expires(cache_directory):
    lock_path = code_cache.get_unit_path("key").with_suffix(".lock")
    cache_directory.mkdir(parents=True)
    lock_path.touch()
    os.utime(lock_path, (0, 0))
    assert code_cache.fill_entries({"key": lambda: UNIT}) == {"key": UNIT}
    assert code_cache.read_unit("key") == UNIT
