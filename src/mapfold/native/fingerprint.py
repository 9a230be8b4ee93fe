"""Hash everything that determines a kernel's machine code, without reading or parsing its source."""

import builtins
import hashlib
from collections.abc import Iterable
from enum import IntEnum
from functools import cache
from types import ModuleType
from typing import Any, TypeAliasType, get_args, get_origin

import numpy as np
from msgspec.structs import astuple

from mapfold.native.declarations import Declaration, InlineInstructions, Kernel
from mapfold.native.types import NativeType, StructDefinition, get_field_annotations

type _Description = tuple[bytes, list[Any]]

# The file name of generated kernels consists of this prefix and a hash of their source.
GENERATED_FILE_PREFIX = "<kernels "

# The classes that fingerprinted kernels name. Machine code refers to them by symbol, since their addresses vary.
object_symbols: dict[str, object] = {}


def register_object(value: type | bool | None) -> str:
    """Return the symbol of `value`, and add it to `object_symbols`. Distinct classes of one name differ in symbol."""
    name = f"{value.__module__}.{value.__qualname__}" if isinstance(value, type) else repr(value)
    symbol = f"object.{name}"
    while object_symbols.setdefault(symbol, value) is not value:
        symbol += "'"
    return symbol


def compute_fingerprint(roots: Iterable[Any]) -> str:
    """Return a hash of `roots`, and of the kernels, types and constants that they refer to at any depth."""
    digest = hashlib.blake2b(digest_size=16)
    # The values stay in the dict, so that an id is not reused.
    visited_values: dict[int, tuple[int, Any]] = {}
    pending_values = list(roots)
    while pending_values:
        value = pending_values.pop()
        if isinstance(value, Declaration | type):
            if id(value) in visited_values:
                digest.update(b"@%d," % visited_values[id(value)][0])
                continue
            visited_values[id(value)] = len(visited_values), value
            description, references = _describe_definition(value)
        else:
            description, references = _describe_value(value)
        digest.update(b"%d,%d,%b" % (len(description), len(references), description))
        pending_values += references
    return digest.hexdigest()


@cache
def _describe_definition(definition: Declaration | type) -> _Description:
    """Describe `definition`, including its constants and annotations, and list the definitions that it refers to."""
    if isinstance(definition, type):
        # A struct is only a layout, so equal definitions can share their code.
        name = definition.__qualname__ if issubclass(definition, StructDefinition) else register_object(definition)
        has_fields = issubclass(definition, StructDefinition | tuple)
        annotations = get_field_annotations(definition) if has_fields else {}
        pending_values: list[Any] = [name, *annotations.items(), *getattr(definition, "_field_defaults", {}).items()]
        if issubclass(definition, IntEnum):
            pending_values += definition.__members__.items()
        if issubclass(definition, StructDefinition):
            pending_values += [getattr(definition, field_name).default for field_name in annotations]
    else:
        pending_values = _list_declaration_parts(definition)
    digest = hashlib.blake2b(digest_size=16)
    definitions = []
    while pending_values:
        value = pending_values.pop()
        if isinstance(value, Declaration | type):
            digest.update(b"@")
            definitions.append(value)
        else:
            description, references = _describe_value(value)
            digest.update(b"%d,%d,%b" % (len(description), len(references), description))
            pending_values += references
    return digest.digest(), definitions


def _list_declaration_parts(declaration: Declaration) -> list[Any]:
    """Return the values that determine the code of `declaration`."""
    function = declaration.function
    parts = [type(declaration).__name__, declaration.name, *function.__annotations__.values()]
    parts += declaration.defaults.items()
    if isinstance(declaration, InlineInstructions):
        parts.append(declaration.template)
    if isinstance(declaration, Kernel):
        code = function.__code__
        parts += declaration.linkage.name, code.co_code, code.co_exceptiontable, code.co_linetable
        parts.append(repr((code.co_firstlineno, code.co_consts, code.co_names, code.co_varnames)))
        if code.co_filename.startswith(GENERATED_FILE_PREFIX):
            parts.append(code.co_filename)  # The bytecode omits the annotations of variables.
        parts += [cell.cell_contents for cell in function.__closure__ or ()]
        # `co_names` mixes globals and attributes, so this is a superset of the values that the kernel uses.
        for name in code.co_names:
            value = function.__globals__.get(name, vars(builtins).get(name))
            if isinstance(value, ModuleType):
                parts += [vars(value).get(attribute_name) for attribute_name in code.co_names]
            else:
                parts.append(value)
    return parts


def _describe_value(value: Any) -> _Description:
    """Describe a constant or an annotation, and list its components."""
    match value:
        case bytes():
            return b"b" + value, []
        case None | int() | float() | str():
            return repr(value).encode(), []
        case np.ndarray():
            return value.dtype.str.encode() + value.tobytes(), []
        case tuple() | list():
            return b"tuple", [type(value), *value]
        case NativeType():
            return type(value).__name__.encode(), list(astuple(value))
        case TypeAliasType():
            return b"alias", [value.__value__, *value.__type_params__]
    if get_origin(value) is not None:
        return b"generic", [get_origin(value), *get_args(value)]
    return getattr(value, "__name__", type(value).__name__).encode(), []
