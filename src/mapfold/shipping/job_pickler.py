"""Extend cloudpickle for the objects that jobs reference."""

import marshal
import sys
from annotationlib import ForwardRef
from collections.abc import Collection
from contextlib import suppress
from enum import Enum
from functools import cached_property
from operator import attrgetter, call
from pickle import Unpickler
from types import CodeType, FunctionType
from typing import IO, Any
from weakref import WeakKeyDictionary

import cloudpickle

from mapfold.records.pickling import get_class_token
from mapfold.shipping.code_reload import reload_code
from mapfold.shipping.generator_state import RandomGenerator, is_generator
from mapfold.shipping.random_generators import index_library_generators, load_library_generator
from mapfold.udf.lazy_imports import LAZY_IMPORT, resolve_annotations
from mapfold.udf.pickle_reducers import CACHED_FUNCTION, CUSTOM_REDUCERS
from mapfold.udf.private_apis import patch_class_reduction


class JobPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a job to `file`.

    `by_value_modules` names the modules that workers do not import. Each class that is pickled by value is added to
    `classes`, under its token.

    Attributes:
        generators: The random generators that have been copied.
        definitions: The functions and classes that have been pickled by value.
    """

    def __init__(
        self,
        file: IO[bytes],
        by_value_modules: Collection[str],
        classes: dict[str, type],
        user_packages: Collection[str] = (),
    ) -> None:
        super().__init__(file)
        self.generators: list[RandomGenerator] = []
        self.definitions: list[object] = []
        self._by_value_modules = by_value_modules
        self._classes = classes
        self._user_packages = user_packages
        self._set_proxies: dict[int, _SortedSetProxy] = {}

    @cached_property
    def _library_generators(self) -> dict[int, tuple[str, str]]:
        return index_library_generators(self._user_packages)

    def reducer_override(self, value: Any) -> Any:
        if is_generator(value):
            if id(value) in self._library_generators:
                return load_library_generator, self._library_generators[id(value)]
            self.generators.append(value)
        reduction = self._reduce_object(value)
        if reduction is not NotImplemented and isinstance(value, FunctionType | type | CACHED_FUNCTION):
            self.definitions.append(value)
        return reduction

    def _reduce_object(self, value: Any) -> Any:
        """Return the reduce tuple for `value`, or `NotImplemented` to select the default pickling."""
        if type(value) is CodeType:
            return _load_code, (marshal.dumps(value),)  # cloudpickle drops the file name, which tracebacks need.
        if type(value) in CUSTOM_REDUCERS and not self._is_importable(value):
            return call, (CUSTOM_REDUCERS[type(value)](value),)
        if type(value) is ForwardRef:  # A `ForwardRef` refers to the globals of the module that defines it.
            return ForwardRef, (value.__forward_arg__,)
        if type(value) is WeakKeyDictionary:  # `singledispatch` has one.
            return WeakKeyDictionary, (), None, None, iter(value.items())
        if type(value) is LAZY_IMPORT:
            value.resolve()  # The import failed in `resolve_lazy_imports`. This call raises the same error.
        try:
            reduction = super().reducer_override(value)
        except Exception:
            if type(value) is not FunctionType:
                raise
            return super().reducer_override(_copy_with_resolved_annotations(value))
        if not isinstance(value, type) or reduction is NotImplemented or len(reduction) == 2:
            return reduction
        return self._reduce_class(value, reduction)

    def _is_importable(self, value: Any) -> bool:
        """Return whether a worker can import `value` by its qualified name."""
        with suppress(KeyError, AttributeError):
            name = getattr(value, "__qualname__", value.__name__)
            return (
                value.__module__ not in self._by_value_modules
                and attrgetter(name)(sys.modules[value.__module__]) is value
            )
        return False

    def _reduce_class(self, cls: type, reduction: tuple[Any, ...]) -> tuple[Any, ...]:
        """Register `cls`, and amend cloudpickle's `reduction` so that each attempt loads a complete, new copy."""
        self._classes[get_class_token(cls)] = cls
        slots = None if issubclass(cls, Enum | tuple) else vars(cls).get("__slots__")
        return patch_class_reduction(reduction, resolve_annotations(cls), slots)

    def persistent_id(self, value: Any) -> _SortedSetProxy | None:
        """Substitute a proxy for `value` if it is a set whose order depends on the hash seed.

        No other hook sees sets.
        """
        if type(value) not in (set, frozenset) or not all(type(member) in (str, bytes, tuple) for member in value):
            return None
        return self._set_proxies.setdefault(id(value), _SortedSetProxy(value))


class JobUnpickler(Unpickler):
    """Loads the output of `JobPickler`, in which each persistent id unpickles as the object itself."""

    def persistent_load(self, persistent_id: Any) -> Any:
        return persistent_id


class _SortedSetProxy:
    """A proxy that unpickles as a copy of `members`. Insertion is in sorted order, which fixes the iteration order."""

    def __init__(self, members: set[Any] | frozenset[Any]) -> None:
        self._members = members

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self._members), (sorted(self._members, key=repr),)


def _load_code(marshalled_code: bytes) -> CodeType:
    return reload_code(marshal.loads(marshalled_code))


def _copy_with_resolved_annotations(function: FunctionType) -> FunctionType:
    """Return a copy of `function` whose annotations cloudpickle can read without an error."""
    function_copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    for name in ("__module__", "__name__", "__qualname__", "__doc__", "__kwdefaults__", "__dict__"):
        setattr(function_copy, name, getattr(function, name))
    function_copy.__annotations__ = resolve_annotations(function)
    return function_copy
