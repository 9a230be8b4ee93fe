"""Omit the calls of a logger at a level that is disabled."""

import logging
from functools import partial

from mapfold.jit.emitter import Emitter
from mapfold.jit.rules import Call, add_rule
from mapfold.jit.values import NONE_VALUE, Value

_LEVELS = {logging.Logger.debug: logging.DEBUG, logging.Logger.info: logging.INFO}


@add_rule(*_LEVELS)
def _omit_disabled_call(emitter: Emitter, call: Call) -> Value | None:
    if len(call.arguments) < 2 or call.types[0].python_type not in (logging.Logger, logging.RootLogger):
        return None
    logger = call.arguments[0].constant
    level = _LEVELS[call.function]
    if not call.arguments[0].is_constant or call.keywords:
        return None
    if emitter.bindings.bind_name(logger, f"level {level}", partial(logger.isEnabledFor, level)):
        emitter.deoptimize("a log message")
    return NONE_VALUE
