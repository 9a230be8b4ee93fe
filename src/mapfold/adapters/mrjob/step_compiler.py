"""Decide which of a substep's input goes to compiled code, without importing the JIT until some does."""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from mrjob.protocol import StandardJSONProtocol, StandardJSONValueProtocol, TextValueProtocol

from mapfold.adapters.mrjob.protocols import (
    ProtocolEncoder,
    ProtocolReader,
    ProtocolWriter,
    decode_json,
    get_protocol_class,
)
from mapfold.adapters.mrjob.task_environment import ReporterStream
from mapfold.task.context import OperatorContext
from mapfold.task.record_functions import CompilationTrigger

if TYPE_CHECKING:
    from mapfold.adapters.mrjob.compiled_steps import CompiledMethod

_MAPPER_PROTOCOLS = (TextValueProtocol, StandardJSONValueProtocol)


class StepCompiler:
    """The JIT for the job's `method`, which has the `role` mapper, combiner or reducer and the given protocols."""

    def __init__(
        self,
        method: Callable[..., Any],
        role: str,
        protocols: tuple[ProtocolReader, ProtocolWriter],
        encoder: ProtocolEncoder,
        context: OperatorContext,
        stderr: ReporterStream,
    ) -> None:
        read_pair, write_pair = protocols
        self._input_protocol = get_protocol_class(read_pair)
        output_protocol = get_protocol_class(write_pair)
        input_protocols = _MAPPER_PROTOCOLS if role == "mapper" else (StandardJSONProtocol,)
        self._is_applicable = self._input_protocol in input_protocols and output_protocol is StandardJSONProtocol
        self._method = method
        self._role = role
        self._encoder = encoder
        self._context = context
        self._stderr = stderr
        self._trigger = CompilationTrigger(context.job)
        self._is_started = False

    def accept_input(self, values: pa.Array) -> bool:
        """Count the batch `values`, and return whether to pass it to `compiled_method`."""
        if not (self._is_applicable and self._trigger.add_input(values)):
            return False
        self._is_started = True
        return not self.compiled_method.history.failure

    @cached_property
    def compiled_method(self) -> CompiledMethod:
        from mapfold.adapters.mrjob.compiled_steps import CompiledMethod

        sink = self._encoder.write_json_columns
        return CompiledMethod(self._method, self._input_protocol, sink, self._context, self._stderr)

    def report_result(self) -> None:
        """Add what has been compiled to the attempt's counters and statistics."""
        if self._is_started:
            self._context.record_compilation(self.compiled_method.history, self._role, self._method)


def decode_distinct_keys(key_texts: list[bytes]) -> list[Any] | None:
    """Decode `key_texts`. Return None if one is invalid, or equals its neighbor as 1 and 1.0 do."""
    try:
        keys = list(map(decode_json, key_texts))
    except ValueError, RecursionError:
        return None
    return None if any(map(operator.eq, keys, keys[1:], strict=False)) else keys
