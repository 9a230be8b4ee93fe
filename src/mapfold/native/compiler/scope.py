"""The state of lowering one kernel body: its variables, constants and error path, and conversions between types."""

import builtins
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from mapfold.native.compiler.ir_writer import FunctionWriter, ModuleWriter
from mapfold.native.compiler.references import ReferenceTracker
from mapfold.native.declarations import Kernel, KernelSignature
from mapfold.native.errors import KernelCompileError
from mapfold.native.marshalling import infer_type
from mapfold.native.types import (
    BOOL,
    BORROWED,
    BYTES,
    FLOAT,
    INT,
    NONE,
    OWNED,
    CompileTimeType,
    NativeTupleType,
    NativeType,
    ObjectType,
    StructType,
)


class Operand(NamedTuple):
    """A typed LLVM value. `ir` is a name or a literal."""

    type: NativeType
    ir: str

    def __str__(self) -> str:
        return f"{self.type.ir} {self.ir}"

    @property
    def literal(self) -> int | None:
        """The value of an integer constant."""
        return int(self.ir) if self.type in (INT, BOOL) and not self.ir.startswith("%") else None


class CallTarget(NamedTuple):
    """The `symbol` of a callable LLVM function, and whether the function can return an error."""

    symbol: str
    can_fail: bool


class LoweringUnit(Protocol):
    """The unit that contains the function being lowered."""

    module: ModuleWriter
    has_checks: bool

    def get_call_target(self, kernel: Kernel, signature: KernelSignature) -> CallTarget: ...


class FunctionFrame:
    """One LLVM function, which a kernel shares with the generators that it iterates over.

    Attributes:
        error_slot: The variable that contains the error on the path to a handler or to the exit.
        can_fail: Whether any such path exists.
    """

    def __init__(self, unit: LoweringUnit) -> None:
        self.unit = unit
        self.writer = FunctionWriter()
        self.references = ReferenceTracker(unit.module, self.writer)
        self.error_slot = self.writer.allocate_variable("ptr")
        self.can_fail = False


class LoopLabels(NamedTuple):
    """The labels to which `continue` and `break` branch in one loop."""

    continue_label: str
    break_label: str


class KernelScope:
    """The body of `kernel` within `frame`.

    Attributes:
        variables: The type and stack slot of each local variable.
        exit_label: The target of `return`, which first stores its value in `result_slot`.
        error_label: The innermost error handler.
        lower_yield: For a generator, lowers the body of its caller's loop for one item.
        line_number: The line that is being lowered.
    """

    def __init__(
        self, frame: FunctionFrame, kernel: Kernel, signature: KernelSignature, error_label: str | None
    ) -> None:
        self.frame = frame
        self.writer = frame.writer
        self.module = frame.unit.module
        self.kernel = kernel
        self.signature = signature
        self.variables: dict[str, Operand] = {}
        self.loops: list[LoopLabels] = []
        self.result_slot = self.writer.allocate_variable(signature.result_type.ir)
        self.exit_label = self.writer.create_name()
        self.error_label = error_label or self.exit_label
        self.lower_yield: Callable[[Operand], None] | None = None
        self.line_number = kernel.function.__code__.co_firstlineno

    @property
    def location(self) -> str:
        file_name = os.path.basename(self.kernel.function.__code__.co_filename)
        return f"{file_name}:{self.line_number} in {self.kernel.name}"

    def add_operand(self, result_type: NativeType, instruction: str) -> Operand:
        return Operand(result_type, self.writer.add_value(instruction))

    def load_name(self, name: str) -> Operand:
        """Return the value of a variable, a type parameter, a global or a builtin."""
        if name in self.variables:
            variable_type, slot = self.variables[name]
            return self.add_operand(variable_type, f"load {variable_type.ir}, ptr {slot}")
        function = self.kernel.function
        code = function.__code__
        if name in code.co_varnames:
            raise KernelCompileError(f"{name} is read before its first assignment")
        type_arguments = {parameter.__name__: argument for parameter, argument in self.signature.bindings.items()}
        closure = {
            name: cell.cell_contents for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
        }
        for namespace in type_arguments, closure, function.__globals__, vars(builtins):
            if name in namespace:
                return self.create_constant(namespace[name])
        raise KernelCompileError(f"{name} is not defined")

    def store_name(self, name: str, value: Operand, declared_type: NativeType | None = None) -> None:
        """Assign `value` to the variable `name`, whose type is `declared_type` or that of its first value."""
        if name not in self.variables:
            variable_type = declared_type or value.type
            is_owner = variable_type == OWNED
            slot = (
                self.frame.references.allocate_slot() if is_owner else self.writer.allocate_variable(variable_type.ir)
            )
            self.variables[name] = Operand(variable_type, slot)
        variable_type, slot = self.variables[name]
        try:
            value = self.convert_for_storage(value, variable_type)
        except KernelCompileError as error:
            raise KernelCompileError(f"cannot assign to the variable {name}: {error}") from None
        if variable_type == OWNED:
            self.frame.references.assign_slot(slot, value.ir)
        else:
            self.writer.add_instruction(f"store {value}, ptr {slot}")

    def create_constant(self, value: Any) -> Operand:
        """Return the Python `value` as a literal, as read-only data, or else as a compile-time constant."""
        match value:
            case bool():
                return Operand(BOOL, str(int(value)))
            case int():
                if not -(2**63) <= value < 2**64:
                    raise KernelCompileError(f"{value} does not fit in 64 bits")
                return Operand(INT, str(value - 2**64 if value >= 2**63 else int(value)))
            case float():
                return Operand(FLOAT, "0x" + struct.pack(">d", value).hex())
            case bytes():
                return Operand(BYTES, f"{{ptr {self.module.add_constant(value)}, i64 {len(value)}}}")
            case np.ndarray():
                pointer = self.module.add_constant(value.tobytes())
                return Operand(infer_type(value), f"{{ptr {pointer}, i64 {value.size}}}")
            case tuple():
                definition = None if type(value) is tuple else type(value)
                return self.create_tuple([self.create_constant(item) for item in value], definition)
        return Operand(CompileTimeType(value), "zeroinitializer")

    def create_tuple(self, items: Sequence[Operand], definition: type | None = None) -> Operand:
        tuple_type = NativeTupleType(tuple(item.type for item in items), definition)
        if OWNED in tuple_type.item_types:
            raise KernelCompileError("a tuple cannot own a reference: use borrow()")
        result = Operand(tuple_type, "zeroinitializer")
        for index, item in enumerate(items):
            result = self.add_operand(tuple_type, f"insertvalue {result}, {item}, {index}")
        return result

    def unpack_tuple(self, value: Operand) -> list[Operand]:
        if not isinstance(value.type, NativeTupleType):
            raise KernelCompileError(f"expected a tuple, but got {value.type}")
        return [
            self.add_operand(item_type, f"extractvalue {value}, {index}")
            for index, item_type in enumerate(value.type.item_types)
        ]

    def convert(self, value: Operand, target_type: NativeType) -> Operand:
        """Convert `value` implicitly: bool to int to float, None to a null struct, and a class or None to an object."""
        match value.type, target_type:
            case _ if value.type == target_type:
                return value
            case ObjectType(), ObjectType():
                return Operand(target_type, value.ir)
            case CompileTimeType(None | type() as constant), ObjectType():
                return Operand(target_type, self.module.add_object(constant))
            case _, ObjectType() if value.type == BOOL:
                choices = f"ptr {self.module.add_object(True)}, ptr {self.module.add_object(False)}"
                return self.add_operand(target_type, f"select i1 {self.test_truth(value)}, {choices}")
            case _, StructType() if value.type == NONE:
                return Operand(target_type, "null")
            case StructType(definition), StructType(base) if definition is not base and issubclass(definition, base):
                return Operand(target_type, value.ir)
            case NativeTupleType(item_types), NativeTupleType(target_types) if len(item_types) == len(target_types):
                items = map(self.convert, self.unpack_tuple(value), target_types, strict=True)
                return Operand(target_type, self.create_tuple(list(items)).ir)
            case _ if value.type == BOOL and target_type == INT:
                return Operand(INT, value.ir)
            case _ if value.type in (BOOL, INT) and target_type == FLOAT:
                return self.add_operand(FLOAT, f"sitofp {value} to double")
        raise KernelCompileError(f"expected {target_type}, but got {value.type}")

    def convert_for_storage(self, value: Operand, target_type: NativeType) -> Operand:
        """Convert `value` for a location that outlives the current statement."""
        if value.type == OWNED and target_type == BORROWED:
            raise KernelCompileError("a Borrowed would outlive this Object: declare it as an Object, or use borrow()")
        return self.convert(value, target_type)

    def test_truth(self, value: Operand) -> str:
        """Return whether the number `value` is nonzero, as an i1."""
        if value.type == FLOAT:
            return self.writer.add_value(f"fcmp une {value}, 0.0")
        return self.writer.add_value(f"icmp ne {self.convert(value, INT)}, 0")

    def raise_error(self, error_pointer: str) -> None:
        self.frame.can_fail = True
        self.writer.add_instruction(f"store ptr {error_pointer}, ptr {self.frame.error_slot}")
        self.writer.add_jump(self.error_label)

    def raise_error_unless(self, condition: str, error_pointer: str) -> None:
        success_label = self.writer.create_name()
        failure_label = self.writer.create_name()
        self.writer.add_branch(condition, success_label, failure_label, is_likely=True)
        self.writer.start_block(failure_label)
        self.raise_error(error_pointer)
        self.writer.start_block(success_label)

    def add_assertion(self, condition: str, message: str) -> None:
        """Raise a `KernelError` with `message` and the current location unless the i1 `condition` holds."""
        self.raise_error_unless(condition, self.module.add_constant(f"{message} at {self.location}".encode()))


def format_error_code(code: int) -> str:
    """Return `code` as an error pointer."""
    return f"getelementptr (i8, ptr null, i64 {code})"
