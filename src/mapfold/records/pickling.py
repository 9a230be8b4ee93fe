"""Pickle individual values.

A worker cannot import a class from a script or notebook, so cloudpickle would embed the class definition in every
value. Instead, such a class is shipped once with the job, and each pickle refers to it by a token.

All mutable state belongs to `_serializer`. Its class registry is process-wide, since `pickle.loads` resolves tokens
without any context. Its mode and its pickler are thread-local.
"""

import copyreg
import pickle
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, ClassVar
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle

_PROTOCOL = 5  # With an older protocol, a read-only array would be unpickled as writable.
_MAX_CLOUDPICKLE_TYPES = 256  # The set keeps its classes alive, and a mapper may define a class for each record.


class _ClassTokenPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A cloudpickle pickler that replaces each shipped class with its token."""

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, type):
            if _serializer.collected_classes is not None and obj.__module__ != "builtins":
                _serializer.collected_classes[get_class_token(obj)] = obj
            token = _serializer.tokens_by_class.get(obj)
            if token:
                return _get_shipped_class, (token,)
        return super().reducer_override(obj)


class _ValueSerializer(threading.local):
    """The state of value pickling. All threads share the class attributes, and each has its own instance attributes.

    Attributes:
        collected_classes: Inside `collect_classes`, the classes to ship with the job, by token.
        cloudpickle_types: Inside `register_classes`, the types for which the standard pickler has failed. It is None
            in the driver, which never uses that pickler, because the driver can import classes that workers cannot.
    """

    classes_by_token: ClassVar[WeakValueDictionary[str, type]] = WeakValueDictionary()
    tokens_by_class: ClassVar[WeakKeyDictionary[type, str]] = WeakKeyDictionary()

    def __init__(self) -> None:
        self.collected_classes: dict[str, type] | None = None
        self.cloudpickle_types: set[type] | None = None
        self._chunks: list[bytes] = []
        # Creating a pickler costs several times as much as pickling a small value, so each thread reuses one.
        self._pickler = _ClassTokenPickler(SimpleNamespace(write=self._chunks.append), _PROTOCOL)

    def pickle_with_cloudpickle(self, value: object) -> bytes:
        """Pickle `value` on the general path, which also supports lambdas and local classes."""
        chunks = self._chunks
        pickler = self._pickler
        try:
            pickler.dump(value)
            # The pickler writes a large buffer without copying, possibly in Fortran order.
            return b"".join([pickle.PickleBuffer(chunk).raw() for chunk in chunks]) if len(chunks) > 1 else chunks[0]
        finally:
            chunks.clear()
            pickler.memo = {}  # `clear_memo` keeps the table's capacity, which would slow down every later value.


_serializer = _ValueSerializer()


def _get_shipped_class(token: str) -> type:
    return _serializer.classes_by_token[token]


# With an extension code, `pickle.loads` caches the function instead of importing it for each pickle.
copyreg.add_extension(__name__, _get_shipped_class.__name__, int.from_bytes(b"mfld"))


def get_class_token(cls: type) -> str:
    """Return the token of the shipped class `cls`, and assign one on first use. Only the driver calls this."""
    if cls not in _serializer.tokens_by_class:
        token = uuid.uuid4().hex[:16]
        _serializer.tokens_by_class[cls] = token
        _serializer.classes_by_token[token] = cls
    return _serializer.tokens_by_class[cls]


def get_class_name(cls: type) -> str:
    """Return the fully qualified name of `cls`."""
    return f"{cls.__module__}.{cls.__qualname__}"


def add_aliases(classes: dict[str, type], aliases: Iterable[tuple[str, str]]) -> None:
    """Add each (token, class name) of a previous run in `aliases` to `classes`, if exactly one class has that name."""
    classes_by_name: dict[str, set[type]] = {}
    for cls in classes.values():
        classes_by_name.setdefault(get_class_name(cls), set()).add(cls)
    for token, name in aliases:
        if token not in classes and len(classes_by_name.get(name, ())) == 1:
            [classes[token]] = classes_by_name[name]
            _serializer.classes_by_token.setdefault(token, classes[token])


@contextmanager
def register_classes(classes: Mapping[str, type]) -> Iterator[None]:
    """Resolve tokens to `classes`, an attempt's copies of the shipped classes, and enable this thread's fast path."""
    # These are the original classes if a backend runs attempts in the driver's process.
    previous_classes = dict(_serializer.classes_by_token)
    previous_types = _serializer.cloudpickle_types
    _serializer.classes_by_token.update(classes)
    _serializer.tokens_by_class.update({cls: token for token, cls in classes.items()})
    # `pickle` imports the module of each class that it refers to, which would execute a module shipped by value.
    are_modules_imported = all(cls.__module__ in sys.modules for cls in classes.values())
    _serializer.cloudpickle_types = set() if are_modules_imported else None
    try:
        yield
    finally:
        _serializer.classes_by_token.update(previous_classes)
        _serializer.cloudpickle_types = previous_types


@contextmanager
def collect_classes(classes: dict[str, type]) -> Iterator[None]:
    """Add every class that this thread pickles to `classes`, which the driver then ships with the job."""
    previous_classes = _serializer.collected_classes
    previous_types = _serializer.cloudpickle_types
    _serializer.collected_classes = classes
    _serializer.cloudpickle_types = None
    try:
        yield
    finally:
        _serializer.collected_classes = previous_classes
        _serializer.cloudpickle_types = previous_types


def dumps(value: object) -> bytes:
    """Pickle `value`, with tokens in place of shipped classes. `pickle.loads` reads the result."""
    cloudpickle_types = _serializer.cloudpickle_types
    if cloudpickle_types is not None and type(value) not in cloudpickle_types:
        try:
            return pickle.dumps(value, _PROTOCOL)  # Unlike cloudpickle, this makes no Python call for each object.
        except Exception:  # The value contains a shipped class or a lambda, or it is not picklable.
            if len(cloudpickle_types) < _MAX_CLOUDPICKLE_TYPES:
                cloudpickle_types.add(type(value))
    return _serializer.pickle_with_cloudpickle(value)
