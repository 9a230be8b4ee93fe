"""Lower a unit: one exported function, and the kernels that it contains."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from mapfold.native.compiler.calls import format_result_ir
from mapfold.native.compiler.ir_writer import FunctionWriter, ModuleWriter
from mapfold.native.compiler.scope import CallTarget, FunctionFrame, KernelScope, Operand
from mapfold.native.compiler.statements import lower_body
from mapfold.native.declarations import CallingConvention, Kernel, KernelSignature, Linkage
from mapfold.native.errors import GUARD_ERROR_CODE, PYTHON_ERROR_CODE, KernelCompileError, KernelError
from mapfold.native.types import BORROWED, BYTES_DATA_OFFSET, OWNED, ArrayType, NativeType, StructType

if TYPE_CHECKING:
    from mapfold.native.loader import LoadedUnit, LoweredUnit

type _LoadKernel = Callable[[Kernel, KernelSignature, CallingConvention], LoadedUnit | LoweredUnit | None]

_BUILTIN_TEMPLATE = """
define ptr @"{key}"(ptr %self, ptr %arguments, i64 %positional_count, ptr %names) nounwind {{
entry:
  %state_field = getelementptr i8, ptr %self, i64 {state_offset}
  %state = load ptr, ptr %state_field
  %has_names = icmp ne ptr %names, null
  br i1 %has_names, label %count_names, label %call
count_names:
  %tuple_size = call i64 @PyTuple_Size(ptr %names)
  br label %call
call:
  %name_count = phi i64 [0, %entry], [%tuple_size, %count_names]
  %count = add i64 %positional_count, %name_count
  %partial = insertvalue {{ptr, i64}} poison, ptr %arguments, 0
  %array = insertvalue {{ptr, i64}} %partial, i64 %count, 1
  %outcome = call {{ptr, ptr}} {symbol}(ptr %state, {{ptr, i64}} %array, ptr %names)
  %error = extractvalue {{ptr, ptr}} %outcome, 0
  %result = extractvalue {{ptr, ptr}} %outcome, 1
  %code = ptrtoint ptr %error to i64
  %needs_exception = icmp ugt i64 %code, {python_error_code}
  br i1 %needs_exception, label %set_exception, label %exit
set_exception:
  %is_guard = icmp eq i64 %code, {guard_error_code}
  %message = select i1 %is_guard, ptr {guard_message}, ptr %error
  call void @PyErr_SetString(ptr {error_class}, ptr %message)
  br label %exit
exit:
  ret ptr %result
}}"""


class _KernelDefinition(NamedTuple):
    """A lowered kernel, whose attributes depend on how often the rest of the unit calls it."""

    writer: FunctionWriter
    header: str
    linkage: Linkage


class UnitLowering:
    """Builds the IR of one unit. `load_kernel` provides linked kernels, and `has_checks` adds bounds checks.

    Attributes:
        dependency_keys: The keys of the linked kernels that the unit calls.
    """

    def __init__(self, load_kernel: _LoadKernel, has_checks: bool) -> None:
        self.module = ModuleWriter()
        self.has_checks = has_checks
        self.dependency_keys: list[str] = []
        self._load_kernel = load_kernel
        self._targets: dict[tuple[Kernel, tuple[NativeType, ...]], CallTarget] = {}
        self._definitions: dict[str, _KernelDefinition] = {}
        self._call_counts: Counter[str] = Counter()

    def lower_unit(self, key: str, kernel: Kernel, signature: KernelSignature, convention: CallingConvention) -> str:
        """Return a module that exports `kernel` as `key`, with `convention`."""
        if kernel.is_generator:
            raise KernelCompileError(f"only a kernel can call the generator {kernel.name}")
        match convention:
            case CallingConvention.KERNEL:
                self._define_kernel(kernel, signature, f'@"{key}"', "")
            case CallingConvention.SLOTS:
                self._define_slots_entry(key, self.get_call_target(kernel, signature), signature)
            case CallingConvention.BUILTIN:
                self._define_builtin_entry(key, self.get_call_target(kernel, signature), signature)
        for symbol, (writer, header, linkage) in self._definitions.items():
            # LLVM would inline a single call too, but would then optimize the code again at each level of calls.
            is_inlined = linkage is Linkage.INLINE or self._call_counts[symbol] == 1
            attributes = "nounwind alwaysinline" if is_inlined else "nounwind"
            self.module.add_definition(symbol, writer.render_function(f"{header} {attributes}"))
        return self.module.render_module()

    def get_call_target(self, kernel: Kernel, signature: KernelSignature) -> CallTarget:
        """Return the function for one call of `kernel`, after defining it in this unit or linking it."""
        target = self._targets.get((kernel, signature.parameter_types)) or self._add_target(kernel, signature)
        self._call_counts[target.symbol] += 1
        return target

    def _add_target(self, kernel: Kernel, signature: KernelSignature) -> CallTarget:
        target_key = kernel, signature.parameter_types
        is_linked = kernel.linkage is Linkage.EXTERNAL
        unit = self._load_kernel(kernel, signature, CallingConvention.KERNEL) if is_linked else None
        if unit is None:
            return self._define_kernel(kernel, signature, f'@"{kernel.name}.{len(self._targets)}"', "internal")
        symbol = f'@"{unit.key}"'
        parameters = ", ".join(parameter_type.ir for parameter_type in signature.parameter_types)
        self.module.add_definition(symbol, f"declare {format_result_ir(signature)} {symbol}({parameters}) nounwind")
        self.module.needs_gil |= unit.needs_gil
        self.dependency_keys.append(unit.key)
        self._targets[target_key] = CallTarget(symbol, can_fail=True)
        return self._targets[target_key]

    def _define_kernel(self, kernel: Kernel, signature: KernelSignature, symbol: str, linkage_ir: str) -> CallTarget:
        target_key = kernel, signature.parameter_types
        self._targets[target_key] = CallTarget(symbol, can_fail=True)  # For recursive calls.
        frame = FunctionFrame(self)
        writer = frame.writer
        scope = KernelScope(frame, kernel, signature, error_label=None)
        parameters = [Operand(parameter_type, writer.create_name()) for parameter_type in signature.parameter_types]
        lower_body(scope, parameters)
        frame.references.release_all_slots()
        result_ir = format_result_ir(signature)
        error_pointer = writer.add_value(f"load ptr, ptr {frame.error_slot}")
        result = scope.add_operand(signature.result_type, f"load {signature.result_type.ir}, ptr {scope.result_slot}")
        return_value = writer.add_value(f"insertvalue {result_ir} poison, ptr {error_pointer}, 0")
        return_value = writer.add_value(f"insertvalue {result_ir} {return_value}, {result}, 1")
        writer.end_block(f"ret {result_ir} {return_value}")
        header = f"{linkage_ir} {result_ir} {symbol}({', '.join(map(str, parameters))})"
        self._definitions[symbol] = _KernelDefinition(writer, header, kernel.linkage)
        self._targets[target_key] = CallTarget(symbol, frame.can_fail)
        return self._targets[target_key]

    def _define_slots_entry(self, key: str, target: CallTarget, signature: KernelSignature) -> None:
        writer = FunctionWriter()
        arguments = []
        slot_index = 0
        for parameter_type in signature.parameter_types:
            pointer = writer.add_value(f"getelementptr i64, ptr %slots, i64 {slot_index}")
            arguments.append(Operand(parameter_type, writer.add_value(f"load {parameter_type.ir}, ptr {pointer}")))
            slot_index += parameter_type.slot_count
        result_ir = format_result_ir(signature)
        return_value = writer.add_value(f"call {result_ir} {target.symbol}({', '.join(map(str, arguments))})")
        result = Operand(signature.result_type, writer.add_value(f"extractvalue {result_ir} {return_value}, 1"))
        writer.add_instruction(f"store {result}, ptr %slots")
        writer.end_block(f"ret ptr {writer.add_value(f'extractvalue {result_ir} {return_value}, 0')}")
        self.module.add_definition(key, writer.render_function(f'ptr @"{key}"(ptr %slots) nounwind'))

    def _define_builtin_entry(self, key: str, target: CallTarget, signature: KernelSignature) -> None:
        state_type, *argument_types = signature.parameter_types
        is_valid = isinstance(state_type, StructType) and argument_types == [ArrayType(BORROWED), BORROWED]
        if not is_valid or signature.result_type != OWNED:
            raise KernelCompileError("the signature of a builtin must be (struct, Array[Borrowed], Borrowed) -> Object")
        self.module.declare_foreign_function("PyTuple_Size", "i64", ["ptr"])
        self.module.declare_foreign_function("PyErr_SetString", "void", ["ptr", "ptr"])
        definition = _BUILTIN_TEMPLATE.format(
            key=key,
            symbol=target.symbol,
            state_offset=BYTES_DATA_OFFSET,
            python_error_code=PYTHON_ERROR_CODE,
            guard_error_code=GUARD_ERROR_CODE,
            guard_message=self.module.add_constant(b"a guard failed in a builtin"),
            error_class=self.module.add_object(KernelError),
        )
        self.module.add_definition(key, definition)
