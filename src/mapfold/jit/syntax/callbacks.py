"""Turn a lambda into a real function, for a library that calls it back, such as `itertools.groupby`."""

import ast

from mapfold.jit.emitter import Emitter
from mapfold.jit.objects.allow_list import is_allowed_attribute
from mapfold.jit.objects.boxing import is_shareable
from mapfold.jit.rules import Call, add_rule, box_value
from mapfold.jit.syntax.analysis import analyze_scope
from mapfold.jit.syntax.frames import ClosureType
from mapfold.jit.values import Value

_PLAIN_NODES = (
    *(ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.Slice, ast.Call, ast.keyword, ast.expr_context),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.operator, ast.unaryop, ast.boolop),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
    *(ast.Tuple, ast.List, ast.Dict, ast.JoinedStr, ast.FormattedValue),
)


@add_rule(box_value)
def _box_lambda(emitter: Emitter, call: Call) -> Value | None:
    """Box a lambda that only applies plain operations to its parameters and to allowed library objects."""
    closure = call.types[0]
    if not isinstance(closure, ClosureType) or not isinstance(closure.node, ast.Lambda) or closure.defaults:
        return None
    nodes = list(ast.walk(closure.node.body))
    if not all(isinstance(node, _PLAIN_NODES) for node in nodes):
        return None
    if not all(is_allowed_attribute(node.attr) for node in nodes if isinstance(node, ast.Attribute)):
        return None
    namespace: dict[str, object] = {"__builtins__": {}}
    for name in {node.id for node in nodes if isinstance(node, ast.Name)} - analyze_scope(closure.node).local_names:
        if closure.frame.find_variable(name) is not None:
            return None
        value = closure.frame.load_name(name)
        if not value.is_constant or not is_shareable(value.constant):
            return None
        namespace[name] = value.constant
    file = closure.frame.function.__code__.co_filename
    return emitter.load_object(eval(compile(ast.Expression(closure.node), file, "eval"), namespace))
