"""Rules for `str.translate` with a constant table that replaces or deletes ASCII characters."""

from dataclasses import dataclass
from typing import Any

from mapfold.jit.emitter import Emitter
from mapfold.jit.library.arguments import has_signature
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.runtime.text import MAX_ASCII
from mapfold.jit.runtime.text_case import DELETED, translate_bytes
from mapfold.jit.types import STR, StaticType, Type
from mapfold.jit.values import Value, create_value


@dataclass(frozen=True)
class TranslationTableType(Type):
    """The dict that `str.maketrans` returns for constants. Any use but `translate` makes it a Python object."""

    byte_map: bytes

    python_type = dict
    annotation = StaticType.annotation
    zero = StaticType.zero


def _create_byte_map(table: dict[Any, Any]) -> bytes | None:
    """Return the replacement of each byte under the translation `table`, or None if `table` is not bytewise."""
    byte_map = bytearray(range(256))
    for code_point, replacement in table.items():
        if type(replacement) is str and len(replacement) == 1:
            replacement = ord(replacement)
        code_points = [code_point] if replacement is None else [code_point, replacement]
        if not all(type(item) is int and 0 <= item <= MAX_ASCII for item in code_points):
            return None
        byte_map[code_point] = DELETED if replacement is None else replacement
    return bytes(byte_map)


@add_rule(str.maketrans)
def translate_maketrans(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, STR, STR) and not has_signature(call, STR, STR, STR):
        return None
    strings = [argument.constant for argument in call.arguments if argument.is_constant]
    if len(strings) < len(call.arguments) or len(strings[0]) != len(strings[1]):
        return None
    byte_map = _create_byte_map(str.maketrans(*strings))
    return None if byte_map is None else create_value(StaticType.zero, TranslationTableType(byte_map))


@add_rule(str.translate)
def translate_translation(emitter: Emitter, call: Call) -> Value | None:
    if not has_signature(call, STR, Type):
        return None
    string, table = call.arguments
    byte_map = table.type.byte_map if isinstance(table.type, TranslationTableType) else None
    if type(table.constant) is dict and emitter.freeze_table(table):
        byte_map = _create_byte_map(table.constant)
    return (
        None if byte_map is None else emitter.call_kernel(translate_bytes, [string, emitter.add_global(byte_map)], STR)
    )
