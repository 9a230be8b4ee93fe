"""The undocumented interfaces of CPython, cloudpickle, NumPy and pandas that code analysis and shipping use.

`tests/udf/test_private_apis.py` tests each function. Run it before raising an upper version bound in `pyproject.toml`.
"""

import gc
import linecache
import os
import re
import signal
import sys
import warnings
import zipimport
from collections.abc import Mapping
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.random import BitGenerator, RandomState, SeedSequence

# CPython


def is_module_initializing(module: ModuleType) -> bool:
    """Return whether the top-level code of `module` is still running."""
    return bool(getattr(module.__spec__, "_initializing", False))


def list_pending_lazy_imports() -> list[str]:
    """Return the names of the modules that `lazy import` has not loaded yet. Python 3.14 has none."""
    return sorted(vars(sys).get("lazy_modules", ()))


def clear_relative_zip_caches() -> None:
    """Discard the table of contents of each zip file that was imported from by a relative path.

    `importlib.invalidate_caches` does not do so for an archive whose importer has been discarded.
    """
    directory_cache = vars(zipimport).get("_zip_directory_cache", {})
    for archive_path in list(directory_cache):
        if not os.path.isabs(archive_path):
            del directory_cache[archive_path]


def get_in_memory_sources() -> dict[str, list[str]]:
    """Return the lines of each source in `linecache` that no file backs, such as a notebook cell, by file name."""
    # An entry is (size, modification time, lines, path), or a 1-tuple if it is loaded lazily.
    return {name: entry[2] for name, entry in list(linecache.cache.items()) if len(entry) == 4 and entry[1] is None}


def register_in_memory_source(file_name: str, lines: list[str]) -> None:
    """Make tracebacks show `lines` as the source of `file_name`, regardless of that file's content."""
    linecache.cache[file_name] = (sum(map(len, lines)), None, lines, file_name)


def is_frozen_dataclass(value: object) -> bool:
    return bool(getattr(getattr(value, "__dataclass_params__", None), "frozen", False))


def get_iterator_fields(iterator: object) -> list[Any]:
    """Return the objects that an `itertools` iterator refers to, in the order of its C struct's traversal."""
    fields = gc.get_referents(iterator)
    fields.remove(type(iterator))
    return fields


def parse_regular_expression(pattern: re.Pattern[str]) -> list[tuple[str, Any]]:
    """Return the syntax tree of `pattern` as nested lists of (opcode, operand). Opcodes and constants become names."""
    parser = vars(re)["_parser"]

    def convert_node(node: Any) -> Any:
        if isinstance(node, tuple):
            return tuple(map(convert_node, node))
        if isinstance(node, list | parser.SubPattern):
            return list(map(convert_node, node))
        return getattr(node, "name", node)

    with warnings.catch_warnings(action="ignore"):  # Compiling `pattern` has already issued them.
        tree: list[tuple[str, Any]] = convert_node(parser.parse(pattern.pattern, int(pattern.flags)))
    return tree


def kill_fork_server() -> None:
    """Kill the fork server of `multiprocessing`, if it is running, and remove the directory of its socket."""
    with suppress(KeyError, AttributeError, OSError):
        server = sys.modules["multiprocessing.forkserver"]._forkserver
        if server._forkserver_pid is not None:
            os.kill(server._forkserver_pid, signal.SIGKILL)  # `_stop` alone waits for the children of an open pool.
            server._stop()
            multiprocessing = sys.modules["multiprocessing"]
            os.rmdir(multiprocessing.util.get_temp_dir())
            multiprocessing.current_process()._config.pop("tempdir")


# cloudpickle


def patch_class_reduction(
    reduction: tuple[Any, ...], annotations: Mapping[str, Any], slots: object | None
) -> tuple[Any, ...]:
    """Return cloudpickle's reduce tuple for a class that it pickles by value, without the class's tracking id.

    With a tracking id, a process that loads the class twice reuses the first copy. `annotations` and `slots`, which
    cloudpickle drops, are added unless they are empty or None, respectively.
    """
    constructor, arguments, state, *remaining_items = reduction
    *definition, _tracking_id, extra_attributes = arguments
    if annotations:
        class_attributes = state[0]
        class_attributes["__annotations__"] = annotations
    if slots is not None:
        initial_namespace = definition[-1]
        initial_namespace["__slots__"] = slots
    return constructor, (*definition, None, extra_attributes), state, *remaining_items


# NumPy


def get_numpy_global_generator() -> RandomState | None:
    """Return the generator behind the functions of `numpy.random`, or None if that module is not loaded."""
    numpy_random = sys.modules.get("numpy.random")
    if numpy_random is None or not hasattr(numpy_random, "seed"):
        return None
    generator: RandomState = numpy_random.mtrand._rand
    return generator


def get_bit_generator(generator: object) -> BitGenerator | None:
    """Return the `BitGenerator` inside a `RandomState`, or None if `generator` has none."""
    return getattr(generator, "_bit_generator", None)


def reseed_bit_generator(bit_generator: Any) -> None:
    """Replace the state and the seed sequence of `bit_generator`, in place, from the operating system's entropy."""
    bit_generator.__setstate__(type(bit_generator)().__getstate__())


def set_seed_sequence(bit_generator: Any, seed_sequence: SeedSequence) -> None:
    """Replace the read-only `seed_seq` of `bit_generator` with `seed_sequence`, and leave its state unchanged."""
    bit_generator.__setstate__((bit_generator.state, seed_sequence))


# pandas


def get_changed_pandas_options(excluded_prefixes: tuple[str, ...]) -> dict[str, Any]:
    """Return the options that differ from their defaults, except under `excluded_prefixes`. Do not import pandas."""
    config = sys.modules.get("pandas._config.config")
    if config is None:
        return {}
    changed_options = {}
    with warnings.catch_warnings(action="ignore"):  # Reading a deprecated option warns.
        for name, option in getattr(config, "_registered_options", {}).items():
            if not name.startswith(excluded_prefixes):
                value = config.get_option(name)
                if value != option.defval:
                    changed_options[name] = value
    return changed_options
