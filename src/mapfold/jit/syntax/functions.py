"""Inline calls of Python functions, lambdas and generators."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from inspect import Parameter, Signature
from types import FunctionType

from mapfold.jit.control_flow import ScopedVariable
from mapfold.jit.emitter import Emitter
from mapfold.jit.sequences import pack_tuple
from mapfold.jit.source import find_function_node
from mapfold.jit.syntax.analysis import FunctionNode, analyze_scope
from mapfold.jit.syntax.frames import ClosureType, InlinedFrame
from mapfold.jit.syntax.statements import RESULT_NAME, StatementTranslator
from mapfold.jit.values import NONE_VALUE, Consumer, Value

# A helper may be active more than once without recursion, when a generator that it feeds calls it again.
_MAX_ACTIVATION_COUNT = 3


def inline_function(
    emitter: Emitter, function: FunctionType | ClosureType, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    """Emit the body of `function` in place of a call, and return its result. A generator's body is emitted lazily."""
    if isinstance(function, ClosureType):
        node = function.node
        defaults = function.defaults
        parent = function.frame
        function = parent.function
    else:
        node = _get_function_node(emitter, function)
        defaults = _load_defaults(emitter, function)
        parent = None
    if emitter.position.count(node.args) >= _MAX_ACTIVATION_COUNT:
        emitter.deoptimize("recursion")
    scope_info = analyze_scope(node)
    with emitter.enter_position(node.args) as scope:
        frame = InlinedFrame(emitter, scope, function, node, parent, scope_info.local_names, scope_info.global_names)
        for name, value in _bind_arguments(emitter, node, arguments, keywords, defaults).items():
            frame.store_name(name, value)
        if not scope_info.is_generator:
            return _execute_body(frame)

    def produce(consume: Consumer) -> None:
        if emitter.position.count(node.args) >= _MAX_ACTIVATION_COUNT:
            emitter.deoptimize("recursion")
        frame.consume = consume
        frame.may_be_closed = emitter.has_exit_scope
        with emitter.enter_position(node.args):
            _execute_body(frame)

    return emitter.create_iterator(produce)


def _get_function_node(emitter: Emitter, function: FunctionType) -> FunctionNode:
    emitter.bindings.bind_name(function, "__code__", lambda: function.__code__)
    node = find_function_node(function)
    if node is None:
        emitter.deoptimize(f"the source of {function.__qualname__}() is unavailable or has changed")
    return node


def _load_defaults(emitter: Emitter, function: FunctionType) -> dict[str, Value]:
    for name in "__defaults__", "__kwdefaults__":
        emitter.bindings.bind_name(function, name, partial(getattr, function, name))
    code = function.__code__
    positional_defaults = zip(
        reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False
    )
    defaults = dict(positional_defaults) | (function.__kwdefaults__ or {})
    return {name: emitter.load_constant(default) for name, default in defaults.items()}


def _execute_body(frame: InlinedFrame) -> Value:
    emitter = frame.emitter
    translator = StatementTranslator(frame)
    if isinstance(frame.node, ast.Lambda):
        return translator.evaluate(frame.node.body)
    result = ScopedVariable(frame.scope, RESULT_NAME)
    emitter.write_variable(result, NONE_VALUE)
    has_early_return = analyze_scope(frame.node).has_early_return
    with emitter.open_exit_scope() if has_early_return else nullcontext() as frame.return_target:
        translator.execute_block(frame.node.body)
    return emitter.read_variable(result)


def _bind_arguments(
    emitter: Emitter,
    node: FunctionNode,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    defaults: Mapping[str, Value],
) -> dict[str, Value]:
    """Return the value of each parameter of `node`."""
    if node.args.kwarg:
        emitter.deoptimize(f"the parameter `**{node.args.kwarg.arg}`")
    signature = _create_signature(node)
    try:
        values = {**defaults, **signature.bind_partial(*arguments, **keywords).arguments}
    except TypeError as error:
        emitter.deoptimize(f"a call with invalid arguments ({error})")
    if node.args.vararg:
        values[node.args.vararg.arg] = pack_tuple(emitter, values.get(node.args.vararg.arg, ()))
    if len(values) != len(signature.parameters):
        emitter.deoptimize("a call with too few arguments")
    return values


@lru_cache(maxsize=1024)
def _create_signature(node: FunctionNode) -> Signature:
    parameters = node.args
    parameters_by_kind = {
        Parameter.POSITIONAL_ONLY: parameters.posonlyargs,
        Parameter.POSITIONAL_OR_KEYWORD: parameters.args,
        Parameter.VAR_POSITIONAL: [parameters.vararg] if parameters.vararg else [],
        Parameter.KEYWORD_ONLY: parameters.kwonlyargs,
    }
    return Signature([Parameter(item.arg, kind) for kind, items in parameters_by_kind.items() for item in items])
