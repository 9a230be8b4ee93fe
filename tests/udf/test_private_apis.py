"""Each private API that Mapfold uses behaves as `mapfold.udf.private_apis` assumes."""

import copy
import dataclasses
import importlib
import itertools
import linecache
import pickle
import re
import sys
import zipfile
import zipimport

import cloudpickle
import numpy as np
import pytest

from mapfold.udf import private_apis


def test_module_is_initializing_only_during_its_import(write_file, tmp_path, monkeypatch):
    source = "import sys\nfrom mapfold.udf.private_apis import is_module_initializing\n"
    write_file(source + "WAS_INITIALIZING = is_module_initializing(sys.modules[__name__])", "initializing.py")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("initializing")
    del sys.modules["initializing"]
    assert module.WAS_INITIALIZING
    assert not private_apis.is_module_initializing(module)


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")
def test_unused_lazy_import_is_pending():
    exec("lazy import never_imported_module", {"__name__": "example"})
    assert "never_imported_module" in private_apis.list_pending_lazy_imports()


def test_relative_zip_path_is_read_again_after_the_caches_are_cleared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module_name in ("first", "second"):
        with zipfile.ZipFile("lib.zip", "w") as archive:
            archive.writestr(f"{module_name}.py", "")
        assert zipimport.zipimporter("lib.zip").find_spec(module_name)
        private_apis.clear_relative_zip_caches()


def test_regular_expression_is_parsed_to_named_opcodes():
    tree = private_apis.parse_regular_expression(re.compile(r"(a)\d+"))
    digits = ("MAX_REPEAT", (1, "MAXREPEAT", [("IN", [("CATEGORY", "CATEGORY_DIGIT")])]))
    assert tree == [("SUBPATTERN", (1, 0, 0, [("LITERAL", ord("a"))])), digits]


def test_in_memory_source_is_listed_and_survives_a_cache_check(monkeypatch):
    monkeypatch.setattr(linecache, "cache", {})
    private_apis.register_in_memory_source("cell.py", ["x = 1\n"])
    linecache.getline(__file__, 1)
    linecache.checkcache()
    assert linecache.getline("cell.py", 1) == "x = 1\n"
    assert private_apis.get_in_memory_sources() == {"cell.py": ["x = 1\n"]}


@pytest.mark.parametrize("is_frozen", [False, True])
def test_frozen_dataclass_is_detected(is_frozen):
    dataclass_type = dataclasses.make_dataclass("Row", [], frozen=is_frozen)
    assert private_apis.is_frozen_dataclass(dataclass_type()) is is_frozen


def test_iterator_fields_have_the_expected_order():
    assert private_apis.get_iterator_fields(itertools.count(0.5, 2)) == [0.5, 2]
    assert private_apis.get_iterator_fields(itertools.repeat("a")) == ["a"]
    iterator = itertools.cycle("abc")
    next(iterator)
    source, saved_items = private_apis.get_iterator_fields(iterator)
    assert (list(copy.copy(source)), saved_items) == (["b", "c"], ["a"])


@pytest.mark.slow
def test_fork_server_is_killed_and_its_directory_is_removed(run_python):
    script = """
        import multiprocessing.forkserver, multiprocessing.util, os, psutil
        from mapfold.udf.private_apis import kill_fork_server

        def count_fork_servers():
            return sum("forkserver" in " ".join(child.cmdline()) for child in psutil.Process().children())

        if __name__ == "__main__":
            for _ in range(2):
                process = multiprocessing.get_context("forkserver").Process(target=int)
                process.start()
                process.join()
                directory = multiprocessing.util.get_temp_dir()
                initial_count = count_fork_servers()
                kill_fork_server()
                print(initial_count, count_fork_servers(), os.path.exists(directory))
    """
    process = run_python(script=script)
    assert process.stdout == "1 0 False\n" * 2, process.stderr


def test_patched_class_loads_as_a_new_class_with_annotations_and_slots(tmp_path):
    class SlottedRow:
        __slots__ = ("size",)

    class PatchingPickler(cloudpickle.Pickler):
        def reducer_override(self, obj):
            reduction = super().reducer_override(obj)
            return (
                private_apis.patch_class_reduction(reduction, {"size": int}, SlottedRow.__slots__)
                if obj is SlottedRow
                else reduction
            )

    with open(tmp_path / "class.pickle", "wb") as file:
        PatchingPickler(file).dump(SlottedRow)
    loaded_class = pickle.loads((tmp_path / "class.pickle").read_bytes())
    assert loaded_class is not SlottedRow
    assert loaded_class.__annotations__ == {"size": int}
    assert not hasattr(loaded_class(), "__dict__")


def test_numpy_global_generator_backs_the_module_functions():
    draw_number = np.random.rand
    generator_copy = copy.deepcopy(private_apis.get_numpy_global_generator())
    assert draw_number() == generator_copy.rand()


def test_bit_generator_of_a_random_state_is_returned():
    bit_generator = np.random.MT19937(7)
    assert private_apis.get_bit_generator(np.random.RandomState(bit_generator)) is bit_generator


def test_reseeding_replaces_the_state_and_the_seed_sequence():
    bit_generator = np.random.PCG64(7)
    private_apis.reseed_bit_generator(bit_generator)
    assert bit_generator.state != np.random.PCG64(7).state
    assert bit_generator.seed_seq.entropy != 7


def test_setting_the_seed_sequence_keeps_the_state():
    bit_generator = np.random.PCG64(7)
    seed_sequence = np.random.SeedSequence(0)
    private_apis.set_seed_sequence(bit_generator, seed_sequence)
    assert bit_generator.seed_seq is seed_sequence
    assert bit_generator.state == np.random.PCG64(7).state


def test_changed_pandas_options_are_listed():
    pandas = pytest.importorskip("pandas")
    with pandas.option_context("compute.use_numexpr", False, "display.max_rows", 3):
        options = private_apis.get_changed_pandas_options(excluded_prefixes=("display.",))
    assert options["compute.use_numexpr"] is False
    assert "display.max_rows" not in options
