"""Pickle a job in the driver, and load it in a worker.

Code from a script or notebook is pickled by value. Code from a module is imported by the worker, which then assigns the
driver's values to the module's variables, in case the driver has changed them.
"""

import atexit
import importlib
import io
import logging
import os
import pickle
import sys
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from mapfold.errors import ArgumentTypeError
from mapfold.records.pickling import add_aliases, register_classes
from mapfold.shipping.child_processes import pickle_by_index
from mapfold.shipping.code_reload import is_reloading_sources
from mapfold.shipping.job_pickler import JobPickler, JobUnpickler
from mapfold.shipping.module_variables import assign_variables, collect_variables
from mapfold.shipping.process_settings import apply_process_settings, capture_process_settings
from mapfold.shipping.process_state import restore_process_state
from mapfold.shipping.random_generators import GeneratorMonitor, classify_generators
from mapfold.shipping.source_snapshot import SourceSnapshot
from mapfold.udf.private_apis import get_in_memory_sources, register_in_memory_source
from mapfold.udf.references import iter_references
from mapfold.udf.user_modules import find_unimportable_modules, get_import_path, is_installed, unload_user_modules
from mapfold.udf.user_packages import get_user_packages

logger = logging.getLogger(__name__)

_by_value_lock = threading.Lock()  # cloudpickle's registry of modules to pickle by value is global.
_is_loading_job = False


class _DriverEnvironment(NamedTuple):
    """The state of the driver's process that a worker needs to unpickle the job.

    Attributes:
        working_directory: The driver's working directory.
        argv: The driver's `sys.argv`.
        import_path: The directories to add to `sys.path`.
        user_packages: The names of the user's top-level packages.
        in_memory_sources: The lines of each source without a file, such as a notebook cell, for tracebacks.
        snapshot: The source of the user's modules at submission.
        random_seed: The seed that all attempts of the job share.
    """

    working_directory: str
    argv: list[str]
    import_path: list[str]
    user_packages: frozenset[str]
    in_memory_sources: dict[str, list[str]]
    snapshot: SourceSnapshot
    random_seed: bytes


@dataclass
class LoadedJob:
    """The state of the job that this process has loaded.

    Attributes:
        random_seed: A seed that is the same in every attempt of the job.
        generator_monitor: Detects draws from generators that every attempt has a copy of.
        definitions: The functions and classes that were pickled by value.
        user_packages: The names of the user's top-level packages.
        package_path: The file of the pickled job, which the attempt sets.
    """

    random_seed: bytes
    generator_monitor: GeneratorMonitor
    definitions: list[object]
    user_packages: frozenset[str]
    package_path: Path | None = None


_loaded_jobs: list[LoadedJob] = []
_shared_jobs: ContextVar[list[tuple[object, LoadedJob]] | None] = ContextVar("shared_jobs", default=None)


@contextmanager
def share_jobs() -> Iterator[None]:
    """Make `load_job` yield the very object that `pack_job` received, if this thread calls both within the block."""
    with _shared_jobs.set([]):
        yield


def get_loaded_job() -> LoadedJob:
    """Return the job of the innermost active `load_job` block."""
    return _loaded_jobs[-1]


def pack_job(
    job: object,
    callables: Collection[object],
    classes: dict[str, type],
    aliases: Iterable[tuple[str, str]] = (),
    is_remote: bool = False,
) -> bytes:
    """Serialize `job`, with everything that `load_job` needs to run its code in another process.

    Args:
        job: The object that `load_job` yields.
        callables: The user code in `job`, which is analyzed for the modules and variables that it references.
        classes: The classes that are pickled by value, by token. This call adds those of `job`. Pass the same dict for
            the next step of a chain, which may receive their instances.
        aliases: Pairs of tokens that identify the same class.
        is_remote: Whether the workers run on other machines, and so cannot read the driver's source files.

    Raises:
        ArgumentTypeError: The job references an object that cannot be pickled.
    """
    user_packages = get_user_packages(callables)
    shared_jobs = _shared_jobs.get()
    if shared_jobs is not None:
        shared_jobs.append((job, LoadedJob(os.urandom(16), GeneratorMonitor(user_packages), [], user_packages)))
        return pickle.dumps(len(shared_jobs) - 1)
    buffer = io.BytesIO()
    pickle.dump(_capture_environment(callables, user_packages, is_remote), buffer)
    references = [reference for root in callables for reference in iter_references(root, "", user_packages)]
    with _register_by_value_modules() as by_value_modules:
        pickler = JobPickler(buffer, by_value_modules, classes, user_packages)
        try:
            pickler.dump(capture_process_settings())
            pickler.dump((job, collect_variables(references, user_packages, by_value_modules)))
            variables = [(reference.name, reference.value) for reference in references]
            generators = classify_generators(pickler.generators, variables)
            pickler.dump((generators, pickler.definitions.copy()))
            add_aliases(classes, aliases)
            pickler.dump(dict(classes))
        except ImportError:
            raise
        except Exception as error:
            raise ArgumentTypeError(
                f"the job cannot be sent to the workers: {error}. "
                "Create connections, locks and open files inside the task, as in Mapper.setup"
            ) from None
    logger.debug("packed the job into %d bytes; modules pickled by value: %s", buffer.tell(), sorted(by_value_modules))
    return buffer.getvalue()


def append_job_fields(package_path: Path, fields: Mapping[str, object]) -> None:
    """Make `load_job` replace these `fields` of the job in `package_path`, since they were unknown to `pack_job`."""
    with open(package_path, "ab") as file:
        pickle.dump(fields, file)


def _capture_environment(
    callables: Collection[object], user_packages: frozenset[str], is_remote: bool
) -> _DriverEnvironment:
    import_path = get_import_path()
    if is_remote:  # A cluster node has its own installed packages.
        import_path = [entry for entry in import_path if not is_installed(entry)]
    return _DriverEnvironment(
        working_directory=os.getcwd(),
        argv=sys.argv,
        import_path=import_path,
        user_packages=user_packages,
        in_memory_sources=get_in_memory_sources(),
        snapshot=SourceSnapshot(callables, user_packages, is_remote),
        random_seed=os.urandom(16),
    )


@contextmanager
def _register_by_value_modules() -> Iterator[set[str]]:
    """Make cloudpickle copy the modules that a worker cannot import, and yield the names of all copied modules."""
    with _by_value_lock, ExitStack() as stack:
        module_names = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
        for module in find_unimportable_modules():
            if module.__name__ not in module_names:
                module_names.add(module.__name__)
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield module_names


@contextmanager
def load_job(package: bytes) -> Iterator[Any]:
    """Yield a new copy of the job in `package`. On exit, unload the user modules and restore the process state."""
    buffer = io.BytesIO(package)
    shared_jobs = _shared_jobs.get()
    with _load_copy(buffer) if shared_jobs is None else _enter_shared_job(*shared_jobs[pickle.load(buffer)]) as job:
        yield replace(job, **pickle.load(buffer)) if buffer.tell() < len(package) else job


@contextmanager
def _enter_shared_job(job: Any, loaded_job: LoadedJob) -> Iterator[Any]:
    _loaded_jobs.append(loaded_job)
    try:
        yield job
    finally:
        _loaded_jobs.pop()


@contextmanager
def _load_copy(buffer: io.BytesIO) -> Iterator[Any]:
    environment: _DriverEnvironment = pickle.load(buffer)
    _apply_environment(environment)
    with restore_process_state():
        try:
            finder_context = nullcontext() if is_reloading_sources() else environment.snapshot.install_finder()
            with finder_context, ExitStack() as stack:
                yield _unpickle_job(JobUnpickler(buffer), environment, stack)
        finally:
            unload_user_modules(environment.user_packages)


def _apply_environment(environment: _DriverEnvironment) -> None:
    with suppress(OSError):  # The directory may not exist on a cluster node.
        os.chdir(environment.working_directory)
    sys.argv = environment.argv
    sys.path[:0] = [entry for entry in environment.import_path if entry not in sys.path]
    importlib.invalidate_caches()  # A directory on the path may have been created since the previous run.
    for file_name, lines in environment.in_memory_sources.items():
        register_in_memory_source(file_name, lines)


def _unpickle_job(unpickler: JobUnpickler, environment: _DriverEnvironment, stack: ExitStack) -> Any:
    """Return the job from `unpickler`, and register with `stack` what must be undone after the attempt."""
    global _is_loading_job
    monitor = GeneratorMonitor(environment.user_packages)
    stack.enter_context(monitor.install_finder())
    _is_loading_job = True
    try:
        process_settings = unpickler.load()
        apply_process_settings(process_settings)
        job, variables = unpickler.load()
        generators, definitions = unpickler.load()
        classes = unpickler.load()
    finally:
        _is_loading_job = False
    assign_variables(variables, environment.user_packages)
    apply_process_settings(process_settings)  # The script may have overridden a module's import-time settings.
    monitor.finish_loading(generators)
    loaded_job = LoadedJob(environment.random_seed, monitor, definitions, environment.user_packages)
    _loaded_jobs.append(loaded_job)
    stack.callback(_loaded_jobs.pop)
    stack.enter_context(register_classes(classes))
    stack.enter_context(pickle_by_index(definitions, lambda index: (_get_definition, (loaded_job.package_path, index))))
    return job


def _get_definition(package_path: Path, index: int) -> object:
    """Return the job's function or class at `index`.

    A spawned child process first loads the job from `package_path`.
    """
    if not _loaded_jobs:
        stack = ExitStack()
        with chdir(os.getcwd()):  # Keep the task's working directory.
            stack.enter_context(load_job(package_path.read_bytes()))
        atexit.register(stack.close)
        get_loaded_job().package_path = package_path
    return get_loaded_job().definitions[index]


def reject_job_at_import() -> None:
    """Raise `RuntimeError` if a worker is importing the job's modules, since each would submit the job again."""
    if _is_loading_job:
        raise RuntimeError("a module that the job needs runs a job when it is imported. Move that call into a function")
