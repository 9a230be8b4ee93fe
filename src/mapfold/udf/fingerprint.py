"""Compute a digest of the behaviour of user code, to decide whether the output of a previous run is still valid.

The digest covers user functions, classes and modules, and everything that they name. A library contributes its name and
version. Comments, line numbers and unreachable code do not contribute, so editing a reducer leaves the mapper's digest
unchanged. Where reachability is unknown, entire modules contribute, which can only cause an unnecessary rerun.
"""

import hashlib
import logging
import marshal
import os
import sys
from argparse import Namespace
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import cloudpickle

from mapfold.udf.bytecode import DYNAMIC_ACCESS_BUILTINS, BytecodeAnalysis, VariableLoad, VariableScope
from mapfold.udf.lazy_imports import resolve_annotations
from mapfold.udf.pickle_reducers import CACHED_FUNCTION, CUSTOM_REDUCERS
from mapfold.udf.references import get_closure_variables
from mapfold.udf.user_modules import find_source_files, get_module_file, get_top_level_package, is_user_module

logger = logging.getLogger(__name__)

_IGNORED_CLASS_ATTRIBUTES = {"__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"}
_IGNORED_CLASS_ATTRIBUTES |= {"__annotations__", "__annotate_func__", "__annotations_cache__", "__dataclass_fields__"}
# A mapper may reference a script's parsed arguments, and these differ between a run and its resumption.
_MAPFOLD_OPTIONS = {"resume", "overwrite", "json", "check", "settings", "generic_options"}
_SCALAR_TYPES = (NoneType, bool, int, float, complex, str, bytes)
_MARSHAL_VERSION = 2  # Later versions encode object identity, so equal values could differ.
_MAX_TRAVERSED_CONTAINER_SIZE = 100


def compute_fingerprint(*roots: object, user_packages: Collection[str] = ()) -> str:
    """Return a digest of `roots` and of the code and data that they reference, following `user_packages` too.

    If they cannot be traversed, as when they are nested too deeply, return a fingerprint that equals no other.
    """
    try:
        return _FingerprintBuilder(user_packages).compute_digest(roots)
    except Exception as error:
        logger.debug("using a unique fingerprint, since the traversal raised %s", type(error).__name__)
        return make_unique_fingerprint()


def find_imported_packages(roots: object, user_packages: Collection[str]) -> set[str]:
    """Return the packages that the user code reachable from `roots` imports at run time. They may not be loaded."""
    builder = _FingerprintBuilder(user_packages)
    with suppress(Exception):  # A partial result is still correct.
        builder.compute_digest(roots)
    return builder.source_modules


def list_reachable_strings(roots: object, user_packages: Collection[str]) -> set[str]:
    """Return the names and string constants in the user code that is reachable from `roots`."""
    collector = _StringCollector(user_packages)
    with suppress(Exception):  # The fingerprint of such code equals no other.
        collector.compute_digest(roots)
    return collector.strings


def make_unique_fingerprint() -> str:
    """Return a random fingerprint, for something that cannot be shown to be unchanged."""
    return os.urandom(16).hex()


def compute_directory_digest(directory: Path) -> list[tuple[str, str]]:
    """Return the relative path and the SHA-256 digest of each file under `directory`, sorted by path."""
    digests = []
    for path in sorted(path for path in directory.rglob("*") if path.is_file()):
        with open(path, "rb") as file:
            digests.append((path.relative_to(directory).as_posix(), hashlib.file_digest(file, "sha256").hexdigest()))
    return digests


class _FingerprintBuilder:
    """Hashes an object graph in depth-first order.

    Attributes:
        source_modules: The modules whose entire source, with that of their imports, contributes to the digest.
    """

    def __init__(self, user_packages: Collection[str]) -> None:
        self.source_modules: set[str] = set()
        self._user_packages = user_packages
        self._hash = hashlib.sha256()
        # The visit index of each object, by id. Retaining the object prevents the reuse of its id.
        self._visited_objects: dict[int, tuple[int, object]] = {}
        self._visited_modules: set[str] = set()
        self._used_names: set[str] = set()
        self._identifiers: set[str] = set()  # The strings that could name an environment variable.
        self._mapfold_options: list[tuple[str, object]] = []

    def compute_digest(self, roots: object) -> str:
        """Return the digest of `roots`, and of the arguments, environment variables and sources that they may read."""
        self._add_value(roots)
        self._add_value([option for option in self._mapfold_options if option[0] in self._used_names])
        if "argv" in self._used_names:
            self._add_value([argument for argument in sys.argv if argument.lstrip("-") not in _MAPFOLD_OPTIONS])
        if self._used_names & {"environ", "getenv"}:
            self._add_value([(name, os.environ[name]) for name in sorted(self._identifiers & os.environ.keys())])
        if self._used_names & {"import_module", "__import__"}:  # A worker cannot detect the import of a loaded module.
            self.source_modules |= {get_top_level_package(name) for name in list(sys.modules)} - {"__main__"}
        source_files = find_source_files(self.source_modules, self._user_packages)
        self._add_value([path.read_bytes() for path in source_files.values()])
        return self._hash.hexdigest()[:32]

    def _add_value(self, value: Any) -> None:
        value_type = type(value)
        if value_type in _SCALAR_TYPES or value is ...:
            self._hash.update(marshal.dumps(value, _MARSHAL_VERSION))
            if value_type is str and value.isidentifier():
                self._identifiers.add(value)
        elif value_type is tuple:
            self._add_sequence("tuple", value)
        elif value_type in (set, frozenset):
            self._add_sequence("set", sorted(value, key=self._compute_sort_key))
        elif id(value) in self._visited_objects:
            visit_index, _ = self._visited_objects[id(value)]
            self._add_sequence("again", [visit_index])
        else:
            self._visited_objects[id(value)] = (len(self._visited_objects), value)
            self._add_sequence(value_type.__name__, self._decompose_value(value))

    def _add_sequence(self, tag: str, values: Collection[Any]) -> None:
        self._add_value(f"{tag} {len(values)}")
        for value in values:
            self._add_value(value)

    def _compute_sort_key(self, member: object) -> str:
        """Return a key for the set element `member` that does not depend on the hash seed."""
        if type(member) in _SCALAR_TYPES:
            return repr(member)
        return _FingerprintBuilder(self._user_packages).compute_digest(member)

    def _decompose_value(self, value: Any) -> Collection[Any]:
        """Return the components that determine the behaviour of `value`."""
        if type(value) in (list, dict):
            if len(value) > _MAX_TRAVERSED_CONTAINER_SIZE:
                with suppress(ValueError):  # A large table of built-in values need not be traversed in Python.
                    return [marshal.dumps(value, _MARSHAL_VERSION)]
            return value.items() if type(value) is dict else value
        if isinstance(value, CodeType):
            metadata = (value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_exceptiontable)
            return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_freevars, metadata
        if isinstance(value, ModuleType):
            return self._decompose_module(value)
        if isinstance(value, FunctionType):
            return self._decompose_function(value)
        if isinstance(value, type):
            return self._decompose_class(value)
        if isinstance(value, Namespace):
            self._mapfold_options += [option for option in vars(value).items() if option[0] in _MAPFOLD_OPTIONS]
            return [option for option in vars(value).items() if option[0] not in _MAPFOLD_OPTIONS]
        if isinstance(value, staticmethod | classmethod) or type(value) is CACHED_FUNCTION:
            return [value.__wrapped__]
        if type(value) in CUSTOM_REDUCERS:
            return [CUSTOM_REDUCERS[type(value)](value)]
        if value is os.environ:
            return ()
        return self._decompose_instance(value)

    def _decompose_module(self, module: ModuleType) -> Collection[Any]:
        if not is_user_module(module.__name__, self._user_packages):
            return [_identify_library(module.__name__)]
        self._visited_modules.add(module.__name__)
        return [(name, value) for name, value in vars(module).items() if not name.startswith("__")]

    def _decompose_class(self, cls: type) -> Collection[Any]:
        if not is_user_module(cls.__module__, self._user_packages):
            return _identify_library(cls.__module__), cls.__qualname__
        self._visited_modules.add(cls.__module__)
        members = [(name, member) for name, member in vars(cls).items() if name not in _IGNORED_CLASS_ATTRIBUTES]
        return cls.__qualname__, cls.__bases__, resolve_annotations(cls), *members

    def _decompose_instance(self, instance: Any) -> Collection[Any]:
        """Return the values that a pickle of `instance` would contain."""
        try:
            reduce_function = cloudpickle.Pickler.dispatch_table.get(type(instance))
            reduction = reduce_function(instance) if reduce_function else instance.__reduce_ex__(4)
        except Exception:
            # Each worker recreates the instance by executing a module. How a lock was created is irrelevant.
            if type(instance).__module__ != "_thread":
                self.source_modules |= self._visited_modules - {"__main__"}
            return [type(instance)]
        if isinstance(reduction, str):
            return [reduction]
        # The fourth and fifth elements are iterators over list items and dict items.
        return [*reduction[:3], *(None if items is None else tuple(items) for items in reduction[3:5])]

    def _decompose_function(self, function: FunctionType) -> Collection[Any]:
        module_name = function.__globals__.get("__name__") or "__main__"
        closure_variables = get_closure_variables(function)
        if not is_user_module(module_name, self._user_packages):
            return _identify_library(module_name), function.__qualname__, tuple(closure_variables.values())
        self._visited_modules.add(module_name)
        analysis = BytecodeAnalysis(function.__code__)
        self._used_names |= analysis.names
        for statement in analysis.imports:  # The imported module may not be loaded in this process.
            self.source_modules.add(get_top_level_package(module_name if statement.is_relative else statement.name))
        if not analysis.loaded_globals.isdisjoint(DYNAMIC_ACCESS_BUILTINS):
            self.source_modules.add(module_name)
        loaded_values = tuple(self._iter_loaded_values(analysis, function.__globals__, closure_variables))
        return function.__code__, function.__defaults__, function.__kwdefaults__, vars(function), loaded_values

    def _iter_loaded_values(
        self, analysis: BytecodeAnalysis, global_variables: Mapping[str, Any], closure_variables: Mapping[str, Any]
    ) -> Iterator[Any]:
        """Yield each non-local value that the code of `analysis` loads.

        For `helpers.scale`, where `helpers` is a user module, that is `scale` and not the entire module.
        """
        for access in analysis.name_accesses:
            if not isinstance(access, VariableLoad):
                continue
            namespace = closure_variables if access.scope is VariableScope.CLOSURE else global_variables
            if access.name not in namespace:
                continue
            value = namespace[access.name]
            for attribute in access.attributes:
                if not isinstance(value, ModuleType) or not is_user_module(value.__name__, self._user_packages):
                    break
                self._visited_modules.add(value.__name__)
                value = vars(value).get(attribute, value)
            yield value


class _StringCollector(_FingerprintBuilder):
    """Collects in `strings` every string that contributes to the digest."""

    def __init__(self, user_packages: Collection[str]) -> None:
        super().__init__(user_packages)
        self.strings: set[str] = set()

    def _add_value(self, value: Any) -> None:
        if type(value) is str:
            self.strings.add(value)
        super()._add_value(value)


def _identify_library(module_name: str) -> tuple[str, object]:
    """Return `module_name` with the version of its package or, if that has none, the package's modification time."""
    package_name = get_top_level_package(module_name)
    package = sys.modules.get(package_name)
    if package is None or package_name in sys.stdlib_module_names:
        return module_name, None
    version = vars(package).get("__version__")
    if version:
        return module_name, str(version)
    package_file = get_module_file(package)
    return module_name, os.path.getmtime(package_file) if package_file else None
