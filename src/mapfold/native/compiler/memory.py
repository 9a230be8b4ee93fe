"""Lower accesses to array elements and struct fields."""

from typing import NamedTuple

from mapfold.native.compiler.scope import KernelScope, Operand
from mapfold.native.errors import KernelCompileError
from mapfold.native.types import INT, ArrayType, NativeType, NumberType, StructType, get_struct_fields

# Arrays of any type may view the same bytes, but never those of a struct.
ELEMENT_REGION = "element"


class MemoryLocation(NamedTuple):
    """A value of `type` at `pointer`, which is stored as `storage_ir`. `attributes` follow each load and store."""

    type: NativeType
    pointer: str
    storage_ir: str
    attributes: str


def get_item_type(array: Operand) -> NativeType:
    if not isinstance(array.type, ArrayType):
        raise KernelCompileError(f"expected an array, but got {array.type}")
    return array.type.item_type


def get_array_pointer(scope: KernelScope, array: Operand) -> str:
    return scope.writer.add_value(f"extractvalue {array}, 0")


def get_array_length(scope: KernelScope, array: Operand) -> Operand:
    get_item_type(array)
    return scope.add_operand(INT, f"extractvalue {array}, 1")


def create_array(scope: KernelScope, item_type: NativeType, pointer: str, length: str) -> Operand:
    partial_array = scope.writer.add_value(f"insertvalue {{ptr, i64}} poison, ptr {pointer}, 0")
    return scope.add_operand(ArrayType(item_type), f"insertvalue {{ptr, i64}} {partial_array}, i64 {length}, 1")


def locate_element(scope: KernelScope, array: Operand, index: Operand) -> MemoryLocation:
    item_type = get_item_type(array)
    index = scope.convert(index, INT)
    if (index.literal or 0) < 0:
        raise KernelCompileError("an array index cannot be negative")
    if scope.frame.unit.has_checks:
        is_in_range = scope.writer.add_value(f"icmp ult {index}, {get_array_length(scope, array).ir}")
        scope.add_assertion(is_in_range, "array index out of range")
    storage_ir = get_storage_ir(item_type)
    attributes = f"align 1, {scope.module.get_alias_tag(ELEMENT_REGION)}"  # A view can have any alignment.
    return MemoryLocation(item_type, _offset_pointer(scope, array, index), storage_ir, attributes)


def slice_array(scope: KernelScope, array: Operand, start: Operand | None, stop: Operand | None) -> Operand:
    length = get_array_length(scope, array)
    start = scope.convert(start or Operand(INT, "0"), INT)
    stop = scope.convert(stop or length, INT)
    if scope.frame.unit.has_checks:
        is_start_valid = scope.writer.add_value(f"icmp ule {start}, {stop.ir}")
        is_stop_valid = scope.writer.add_value(f"icmp ule {stop}, {length.ir}")
        scope.add_assertion(scope.writer.add_value(f"and i1 {is_start_valid}, {is_stop_valid}"), "slice out of range")
    slice_length = scope.writer.add_value(f"sub {stop}, {start.ir}")
    return create_array(scope, get_item_type(array), _offset_pointer(scope, array, start), slice_length)


def _offset_pointer(scope: KernelScope, array: Operand, index: Operand) -> str:
    storage_ir = get_storage_ir(get_item_type(array))
    return scope.writer.add_value(f"getelementptr {storage_ir}, ptr {get_array_pointer(scope, array)}, {index}")


def locate_field(scope: KernelScope, instance: Operand, name: str) -> MemoryLocation:
    if not isinstance(instance.type, StructType) or name not in get_struct_fields(instance.type):
        raise KernelCompileError(f"{instance.type} has no field {name}")
    if scope.frame.unit.has_checks:
        scope.add_assertion(scope.writer.add_value(f"icmp ne {instance}, null"), f"access to {name} of a null struct")
    field = get_struct_fields(instance.type)[name]
    pointer = scope.writer.add_value(f"getelementptr inbounds i64, {instance}, i64 {field.slot_index}")
    return MemoryLocation(field.type, pointer, field.type.ir, f"align 8, {scope.module.get_alias_tag(f'.{name}')}")


def load_value(scope: KernelScope, location: MemoryLocation) -> Operand:
    item = scope.writer.add_value(f"load {location.storage_ir}, ptr {location.pointer}, {location.attributes}")
    return widen_value(scope, item, location.type, location.storage_ir)


def store_value(scope: KernelScope, location: MemoryLocation, value: Operand) -> None:
    item = narrow_value(scope, scope.convert_for_storage(value, location.type.value_type), location.storage_ir)
    scope.writer.add_instruction(f"store {location.storage_ir} {item}, ptr {location.pointer}, {location.attributes}")


def get_storage_ir(item_type: NativeType) -> str:
    """Return the LLVM type of `item_type` as an array element or in a C signature."""
    return item_type.item_ir if isinstance(item_type, NumberType) else item_type.ir


def widen_value(scope: KernelScope, item: str, item_type: NativeType, storage_ir: str) -> Operand:
    """Extend `item`, a value of `item_type` with the LLVM type `storage_ir`, to 64 bits."""
    if not isinstance(item_type, NumberType) or storage_ir == item_type.ir:
        return Operand(item_type.value_type, item)
    extension = "sext" if item_type.name.startswith("int") else "zext"
    return scope.add_operand(item_type.value_type, f"{extension} {storage_ir} {item} to i64")


def narrow_value(scope: KernelScope, value: Operand, storage_ir: str) -> str:
    """Truncate `value` to the LLVM type `storage_ir`."""
    return value.ir if storage_ir == value.type.ir else scope.writer.add_value(f"trunc {value} to {storage_ir}")
