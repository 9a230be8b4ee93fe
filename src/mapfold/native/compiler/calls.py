"""Lower calls of kernels, C functions, IR templates and constructors."""

import re
from string import Template
from typing import Any, Union, get_origin

from mapfold.native.compiler import memory
from mapfold.native.compiler.scope import KernelScope, Operand, format_error_code
from mapfold.native.declarations import Declaration, ForeignFunction, InlineInstructions, Kernel, KernelSignature
from mapfold.native.errors import PYTHON_ERROR_CODE, KernelCompileError
from mapfold.native.types import (
    NONE,
    OWNED,
    STOLEN,
    ArrayType,
    NativeType,
    StructType,
    TypeBindings,
    count_struct_slots,
    get_field_annotations,
    get_struct_fields,
    infer_bindings,
    resolve_type,
)


def bind_arguments(
    scope: KernelScope, callee: Declaration, arguments: list[Operand], keywords: dict[str, Operand]
) -> tuple[KernelSignature, list[Operand]]:
    """Return the signature of `callee` for a call, and the arguments converted to its parameter types."""
    arguments = callee.order_arguments(arguments, keywords, scope.create_constant)
    signature = callee.specialize([argument.type for argument in arguments])
    converted_arguments = []
    for name, argument, parameter_type in zip(
        callee.parameter_names, arguments, signature.parameter_types, strict=True
    ):
        try:
            converted_arguments.append(scope.convert(argument, parameter_type.value_type))
        except KernelCompileError as error:
            raise KernelCompileError(f"argument {name} of {callee.name}: {error}") from None
    return signature, converted_arguments


def call_declaration(
    scope: KernelScope, callee: Declaration, arguments: list[Operand], keywords: dict[str, Operand]
) -> Operand:
    if callee.is_generator:
        raise KernelCompileError(f"the generator {callee.name} can only be called as the iterable of a for loop")
    signature, arguments = bind_arguments(scope, callee, arguments, keywords)
    match callee:
        case Kernel():
            return _call_kernel(scope, callee, signature, arguments)
        case ForeignFunction():
            return _call_foreign_function(scope, callee, signature, arguments)
        case InlineInstructions():
            return _expand_template(scope, callee, signature, arguments)
    raise KernelCompileError(f"cannot call {callee.name}")


def format_result_ir(signature: KernelSignature) -> str:
    """Return the LLVM type that a kernel returns: its error pointer and its result."""
    return f"{{ptr, {signature.result_type.ir}}}"


def _call_kernel(scope: KernelScope, kernel: Kernel, signature: KernelSignature, arguments: list[Operand]) -> Operand:
    add_value = scope.writer.add_value
    target = scope.frame.unit.get_call_target(kernel, signature)
    result_ir = format_result_ir(signature)
    return_value = add_value(f"call {result_ir} {target.symbol}({', '.join(map(str, arguments))})")
    if target.can_fail:
        error_pointer = add_value(f"extractvalue {result_ir} {return_value}, 0")
        scope.raise_error_unless(add_value(f"icmp eq ptr {error_pointer}, null"), error_pointer)
    result = scope.add_operand(signature.result_type, f"extractvalue {result_ir} {return_value}, 1")
    if result.type == OWNED:
        scope.frame.references.add_temporary(result.ir)
    return result


def _get_c_type(value_type: NativeType) -> str:
    if value_type == NONE:
        return "void"
    return "ptr" if isinstance(value_type, ArrayType) else memory.get_storage_ir(value_type)


def _call_foreign_function(
    scope: KernelScope, function: ForeignFunction, signature: KernelSignature, arguments: list[Operand]
) -> Operand:
    result_type = signature.result_type
    result_ir = _get_c_type(result_type)
    parameter_irs = list(map(_get_c_type, signature.parameter_types))
    scope.module.declare_foreign_function(function.name, result_ir, parameter_irs)
    scope.module.needs_gil |= function.is_python_api
    c_arguments = []
    for argument, parameter_ir in zip(arguments, parameter_irs, strict=True):
        if argument.type == STOLEN:
            scope.frame.references.acquire_reference(argument.ir)
        if isinstance(argument.type, ArrayType):
            c_arguments.append(f"ptr {memory.get_array_pointer(scope, argument)}")
        else:
            c_arguments.append(f"{parameter_ir} {memory.narrow_value(scope, argument, parameter_ir)}")
    instruction = f"call {result_ir} @{function.name}({', '.join(c_arguments)})"
    if result_type == NONE:
        scope.writer.add_instruction(instruction)
        return scope.create_constant(None)
    result = scope.writer.add_value(instruction)
    if function.is_python_api and result_ir == "ptr" and get_origin(function.annotations[-1]) is not Union:
        is_successful = scope.writer.add_value(f"icmp ne ptr {result}, null")
        scope.raise_error_unless(is_successful, format_error_code(PYTHON_ERROR_CODE))
    if result_type == OWNED:
        scope.frame.references.add_temporary(result)
    if isinstance(result_type, ArrayType):
        return memory.create_array(scope, result_type.item_type, result, "0")
    return memory.widen_value(scope, result, result_type, result_ir)


def _expand_template(
    scope: KernelScope, instructions: InlineInstructions, signature: KernelSignature, arguments: list[Operand]
) -> Operand:
    prefix = scope.writer.create_name()
    template = re.sub(r"%(?=\w)", f"{prefix}.", instructions.template)
    template = template.replace(f"!tbaa !{memory.ELEMENT_REGION}", scope.module.get_alias_tag(memory.ELEMENT_REGION))
    argument_irs = {name: argument.ir for name, argument in zip(instructions.parameter_names, arguments, strict=True)}
    scope.writer.add_instruction(Template(template).substitute(argument_irs))
    if signature.result_type == NONE:
        return scope.create_constant(None)
    return Operand(signature.result_type, f"{prefix}.result")


def construct_instance(
    scope: KernelScope, annotation: Any, arguments: list[Operand], keywords: dict[str, Operand]
) -> Operand:
    """Create a named tuple, or a struct on the stack. `annotation` is its class, with or without type arguments."""
    definition = get_origin(annotation) or annotation
    field_annotations = get_field_annotations(definition)
    values = dict(zip(field_annotations, arguments, strict=False)) | keywords
    if len(values) != len(arguments) + len(keywords) or values.keys() - field_annotations.keys():
        raise KernelCompileError(f"{definition.__name__} has the fields ({', '.join(field_annotations)})")
    if annotation is definition and definition.__type_params__:
        bindings: TypeBindings = {}
        for name, value in values.items():
            infer_bindings(field_annotations[name], value.type, bindings)
        annotation = definition[*(resolve_type(parameter, bindings) for parameter in definition.__type_params__)]
    instance_type = resolve_type(annotation)
    if isinstance(instance_type, StructType):
        return _construct_struct(scope, instance_type, values)
    values = {name: scope.create_constant(value) for name, value in definition._field_defaults.items()} | values
    if len(values) < len(field_annotations):
        raise KernelCompileError(f"{definition.__name__} needs the fields ({', '.join(field_annotations)})")
    return scope.convert(scope.create_tuple([values[name] for name in field_annotations]), instance_type)


def _construct_struct(scope: KernelScope, struct_type: StructType, values: dict[str, Operand]) -> Operand:
    instance = Operand(struct_type, scope.writer.allocate_memory(f"[{count_struct_slots(struct_type)} x i64]"))
    for name, field in get_struct_fields(struct_type).items():
        default = getattr(struct_type.definition, name).default
        default_value = Operand(field.type, "zeroinitializer") if default is None else scope.create_constant(default)
        memory.store_value(scope, memory.locate_field(scope, instance, name), values.get(name, default_value))
    return instance
