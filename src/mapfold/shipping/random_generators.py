"""Prevent tasks from drawing the same random numbers.

Each attempt starts from a copy of the job, and so from the same generator state. A library's global generator is
therefore sent by name and reseeded, and so is a copy of an unseeded generator. A draw from any other fails the job.
"""

import gc
import random
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from itertools import dropwhile
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from mapfold.errors import NonRetryableError
from mapfold.shipping.generator_state import (
    RandomGenerator,
    get_generator_state,
    get_generator_types,
    get_global_generators,
    is_generator,
    is_unseeded,
    reseed_generator,
    watch_seed_calls,
)
from mapfold.udf.bytecode import BytecodeAnalysis, iter_code_objects
from mapfold.udf.private_apis import get_bit_generator
from mapfold.udf.user_modules import get_top_level_package, is_installed, is_user_module

_RESEEDING_ATTRIBUTES = "setstate", "set_state", "bit_generator"  # A call of `seed` is detected at run time.
_MAX_SEARCH_DEPTH = 6
_MAX_SEARCH_WIDTH = 10_000
_MAX_CONTAINER_SIZE = 1000


class ShippedGenerators(NamedTuple):
    """The random generators in a job's pickle.

    Attributes:
        unseeded_generators: The generators that were seeded from the operating system's entropy.
        seeded_generators: The other generators, each with the name of its variable.
        reseeded_names: The variables whose generator state the job's code assigns.
    """

    unseeded_generators: list[RandomGenerator]
    seeded_generators: list[tuple[str, RandomGenerator]]
    reseeded_names: set[str]


class _MonitoredGenerator(NamedTuple):
    """The `generator` in the variable `name`, which every attempt has a copy of, and its `initial_state`."""

    name: str
    generator: RandomGenerator
    initial_state: object
    is_reseeded: Callable[[], bool]


def index_library_generators(user_packages: Collection[str]) -> dict[int, tuple[str, str]]:
    """Return the module and variable name of each global generator outside `user_packages`, by its `id`."""
    generator_types = get_generator_types()
    locations: dict[int, tuple[str, str]] = {}
    for module_name, module in list(sys.modules.items()):
        if type(module) is not ModuleType or module_name in sys.builtin_module_names:
            continue
        for name, value in list(vars(module).items()):
            if issubclass(type(value), generator_types) and not is_user_module(module_name, user_packages):
                locations.setdefault(id(value), (module_name, name))
    return locations


def load_library_generator(module_name: str, name: str) -> RandomGenerator:
    """Return the generator in the variable `name` of the library `module_name`, reseeded."""
    generator = getattr(import_module(module_name), name)
    reseed_generator(generator)
    return generator


def find_generators(variables: Iterable[tuple[str, object]]) -> Iterator[tuple[str, RandomGenerator]]:
    """Yield each generator in the values of `variables` with its variable's name, the least nested first."""
    generator_types = get_generator_types()
    visited_ids = set()
    current_level = list(variables)
    for _ in range(_MAX_SEARCH_DEPTH):
        next_level: list[tuple[str, object]] = []
        for name, value in current_level:
            if id(value) in visited_ids or issubclass(type(value), type | ModuleType):
                continue
            visited_ids.add(id(value))
            if issubclass(type(value), generator_types):
                if is_generator(value):
                    yield name, value
            elif type(value) is FunctionType:
                referents = value.__defaults__, value.__kwdefaults__, value.__closure__
                next_level += [(name, referent) for referent in referents if referent]
            elif len(next_level) < _MAX_SEARCH_WIDTH and not _is_large_container(value):
                next_level += [(name, referent) for referent in gc.get_referents(value)]
        current_level = next_level


def _is_large_container(value: Any) -> bool:
    return issubclass(type(value), dict | list | tuple | set | frozenset) and len(value) > _MAX_CONTAINER_SIZE


def find_reseeded_names(code_objects: Iterable[CodeType]) -> set[str]:
    """Return the names of the variables that `code_objects` reseed, as in `RNG.setstate(state)`."""
    names: set[str] = set()
    for root_code in code_objects:
        for code in iter_code_objects(root_code):
            if code.co_name != "<module>" and not set(code.co_names).isdisjoint(_RESEEDING_ATTRIBUTES):
                names |= BytecodeAnalysis(code, include_nested=False).find_attribute_owners(_RESEEDING_ATTRIBUTES)
    return names


def classify_generators(
    generators: Sequence[RandomGenerator], variables: Sequence[tuple[str, object]]
) -> ShippedGenerators:
    """Describe the `generators` that were pickled with a job, whose code can reach `variables`."""
    reseeded_names = find_reseeded_names(value.__code__ for _, value in variables if type(value) is FunctionType)
    shipped_generators = ShippedGenerators([], [], reseeded_names)
    if not generators:
        return shipped_generators
    names = {id(generator): name.lstrip(".") for name, generator in find_generators(variables)}
    # A `RandomState` contains a `BitGenerator`, which contains a `SeedSequence`. Only the outermost counts.
    inner_ids = {id(get_bit_generator(generator)) for generator in generators}
    inner_ids |= {id(getattr(generator, "seed_seq", None)) for generator in generators}
    for generator in generators:
        if id(generator) in inner_ids:
            continue
        if is_unseeded(generator):
            shipped_generators.unseeded_generators.append(generator)
        else:
            shipped_generators.seeded_generators.append(
                (names.get(id(generator)) or f"of type {type(generator).__name__}", generator)
            )
    return shipped_generators


class GeneratorMonitor:
    """Reseeds the generators of one attempt, and detects draws from those that every attempt has a copy of.

    The monitor is also an import finder, to detect the generators that the user's modules create at import.
    """

    def __init__(self, user_packages: Collection[str]) -> None:
        self._user_packages = user_packages
        self._known_generators: dict[int, object] = {}
        self._monitored_generators: list[_MonitoredGenerator] = []
        self._reseeded_names: set[str] = set()
        self._imported_modules: list[tuple[ModuleType, SourceFileLoader]] = []
        self._scanned_module_count = 0
        self._import_depth = 1  # Loading the job counts as an import.

    @contextmanager
    def install_finder(self) -> Iterator[None]:
        """Monitor imports within the block, and restore the state of `random` on exit."""
        sysconfig.get_paths()  # The first call imports a module, which must not happen in `find_spec`.
        previous_state = random.getstate()  # A backend may run attempts in the driver's process.
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            random.setstate(previous_state)

    def finish_loading(self, shipped_generators: ShippedGenerators) -> None:
        """Reseed or monitor `shipped_generators`. Call this method last, since an import may call `random.seed`."""
        self._import_depth = 0
        self._reseeded_names = shipped_generators.reseeded_names
        for generator in [*shipped_generators.unseeded_generators, *get_global_generators()]:
            self._known_generators[id(generator)] = generator
            reseed_generator(generator)
        for name, generator in shipped_generators.seeded_generators:
            self._record_state(name, generator)
        self._scan_imported_modules()

    def check_draws(self) -> None:
        """Raise if the attempt has drawn from a generator that other tasks have a copy of."""
        for name, generator, initial_state, is_reseeded in self._monitored_generators:
            is_drawn_from = get_generator_state(generator) != initial_state and not is_reseeded()
            if is_drawn_from and not self._is_exempt(name, generator):
                raise NonRetryableError(
                    f"the task drew from the random generator {name}, which was seeded or used before the task began. "
                    "Every task has a copy, and so would draw the same numbers. Use "
                    "mapfold.context().random, or create a generator in Mapper.setup with a seed that includes "
                    "context.task_id, or seed one from each record"
                )

    def _is_exempt(self, name: str, generator: object) -> bool:
        """Return whether user code assigns the state of `generator` through `name`, or a library owns `generator`."""
        module_codes = [loader.get_code(module.__name__) for module, loader in self._imported_modules]
        reseeded_names = self._reseeded_names | find_reseeded_names(filter(None, module_codes))
        if name.rpartition(".")[2] in reseeded_names:
            return True
        return id(generator) in index_library_generators(self._user_packages)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        finders = list(dropwhile(lambda finder: finder is not self, sys.meta_path))[1:]
        specs = (finder.find_spec(name, path, target) for finder in finders if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            is_user_code = get_top_level_package(name) in self._user_packages or not is_installed(spec.origin)
            if is_user_code and get_top_level_package(name) != get_top_level_package(__name__):
                vars(spec.loader)["exec_module"] = partial(self._execute_module, spec.loader)
        return spec

    def _execute_module(self, loader: SourceFileLoader, module: ModuleType) -> None:
        """Execute `module` with `loader`, then monitor the generators that it creates and undo its global seeding."""
        vars(loader).pop("exec_module", None)
        previous_states = {id(generator): get_generator_state(generator) for generator in get_global_generators()}
        self._import_depth += 1
        try:
            loader.exec_module(module)
        finally:
            self._import_depth -= 1
        self._imported_modules.append((module, loader))
        if self._import_depth == 0:
            self._scan_imported_modules()
            for generator in get_global_generators():
                if get_generator_state(generator) != previous_states.get(id(generator)):
                    reseed_generator(generator)

    def _scan_imported_modules(self) -> None:
        new_modules = self._imported_modules[self._scanned_module_count :]
        self._scanned_module_count += len(new_modules)
        variables = [variable for module, _ in new_modules for variable in _list_variables(module)]
        for name, generator in find_generators(variables):
            if id(generator) not in self._known_generators and not is_unseeded(generator):
                self._record_state(name, generator)

    def _record_state(self, name: str, generator: RandomGenerator) -> None:
        self._known_generators[id(generator)] = generator
        is_reseeded = watch_seed_calls(generator)
        self._monitored_generators.append(
            _MonitoredGenerator(name, generator, get_generator_state(generator), is_reseeded)
        )


def _list_variables(module: ModuleType) -> Iterator[tuple[str, object]]:
    """Yield the variables of `module` and of the classes that it defines."""
    for name, value in list(vars(module).items()):
        if not name.startswith("__"):
            yield f"{module.__name__}.{name}", value
            if issubclass(type(value), type) and value.__module__ == module.__name__:
                yield from ((f"{name}.{attribute}", member) for attribute, member in vars(value).items())
