"""Detect at run time that a reducer which may run in parallel has kept state from one key to the next."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from logging import Logger
from types import FunctionType, ModuleType
from typing import Any

from mapfold.conf.configuration import Configuration
from mapfold.errors import NonRetryableError
from mapfold.udf.bytecode import BytecodeAnalysis
from mapfold.udf.references import iter_references


@contextmanager
def reject_undetected_state(
    reducer: Callable[..., Any], conf: Configuration, user_packages: Collection[str]
) -> Iterator[None]:
    """Raise on exit if `reducer` has changed `conf`, or an attribute of a function, class or module that it names.

    The driver's analysis misses an assignment through a parameter. A reducer in which it found state runs as one task,
    and is not checked.
    """
    references = []
    for reference in iter_references(reducer, "the reducer", user_packages, skips_loaders=True):
        if reference.is_mutable:
            yield
            return
        references.append(reference)
    attributes = {
        attribute
        for reference in references
        if isinstance(reference.value, FunctionType)
        for attribute in BytecodeAnalysis(reference.value.__code__).stored_attributes
    }
    owners: dict[str, object] = {
        reference.name: reference.value
        for reference in references
        if isinstance(reference.value, FunctionType | type | ModuleType | Logger)
    }
    owners["context.conf"] = conf

    def read_attributes() -> dict[str, object]:
        return {
            f"{name}.{attribute}": vars(owner).get(attribute)
            for name, owner in owners.items()
            for attribute in attributes
        }

    initial_attributes = read_attributes()
    initial_properties = {name: conf.get_raw(name) for name in conf}
    yield
    changed_names = [name for name, value in read_attributes().items() if value is not initial_attributes[name]]
    if initial_properties != {name: conf.get_raw(name) for name in conf}:
        changed_names.append("context.conf")
    if changed_names:
        raise NonRetryableError(
            f"the reducer has changed {changed_names[0]}, so its output may depend on how the keys are divided among "
            'tasks. Keep the state in a Reducer subclass or set reducers=1; for a cache, set reducers="auto"'
        )
