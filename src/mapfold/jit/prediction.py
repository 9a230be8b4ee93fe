"""Predict whether a record function compiles, before any of its input is known."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from mapfold.conf.configuration import Configuration
from mapfold.jit.compiler import locate_function
from mapfold.jit.emitter import Emitter
from mapfold.jit.task_io.context import TaskInterface
from mapfold.jit.task_io.output import write_result
from mapfold.jit.translator import NotCompilableError, translate_record
from mapfold.jit.types import OBJECT
from mapfold.jit.values import Value


def predict_limitation(function: Callable[[Any, Any], Any], get_context: Callable[[], object]) -> str | None:
    """Describe the construct that no record of `function` can pass if its key and value are plain objects, if any.

    `get_context` is the function with which user code gets its task's context.
    """

    def emit_record(emitter: Emitter) -> None:
        arguments = [Value("key", OBJECT), Value("value", OBJECT)]
        write_result(emitter, emitter.call(emitter.load_constant(function), arguments))

    context = SimpleNamespace(
        conf=Configuration(), write=object(), counter=object(), input_file="", attempt=0, task_id=""
    )
    try:
        translate_record(emit_record, locate_function(function), TaskInterface(context, get_context), [])
    except NotCompilableError as error:
        return str(error)
    except Exception as error:
        return f"an error in the compiler: {error}"
    return None
