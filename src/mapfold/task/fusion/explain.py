"""Say in a plan whether fused steps will be compiled."""

from mapfold.task.context import context
from mapfold.task.fusion.operators import FusedOperator
from mapfold.task.operator_chain import ChainedOperator
from mapfold.udf.operator import Operator


def describe_compilation(operator: Operator) -> str:
    """Return a phrase that says whether the JIT can compile `operator`, a result of `fuse_steps`.

    This is a prediction: the task decides from the size and the types of its input.
    """
    from mapfold.jit.prediction import predict_limitation  # The import takes longer than a small job.

    if isinstance(operator, ChainedOperator):
        return f"{describe_compilation(operator.first)}, then {describe_compilation(operator.second)}"
    if not isinstance(operator, FusedOperator):
        return "called on batches"
    limitation = predict_limitation(operator.function, context)
    return "compiled for large input" if limitation is None else f"probably interpreted ({limitation})"
