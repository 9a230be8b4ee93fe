"""Run an operator in a scope that provides `mapfold.context()` and attributes errors to input records."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mapfold.conf import settings
from mapfold.shipping.job_package import get_loaded_job
from mapfold.task.attempt_state import RunningAttempt
from mapfold.task.context import OperatorContext
from mapfold.task.error_report import RecordLocation
from mapfold.task.input_iterator import InputIterator
from mapfold.task.spec import JOB_FILE
from mapfold.task.threads import OperatorScope, enter_scope
from mapfold.udf.operator import Operator

logger = logging.getLogger(__name__)


def run_operator(operator: Operator, attempt: RunningAttempt, batches: InputIterator[Any]) -> None:
    """Run `operator` over `batches`, and send its output to their collector."""
    logger.debug("%s: running operator %s", attempt.id, operator.name)
    with enter_operator_scope(attempt, batches) as context:
        operator.run(batches, batches.collector.send_batch, context)


@contextmanager
def enter_operator_scope(attempt: RunningAttempt, batches: InputIterator[Any]) -> Iterator[OperatorContext]:
    """Bind `mapfold.context()` to `batches`, and attribute an exception in the block to their current record."""
    context = OperatorContext(attempt, batches)
    tracker = attempt.tracker
    loaded_job = get_loaded_job()
    if loaded_job.package_path is None:
        package_paths = (directory / JOB_FILE for directory in attempt.scratch_directory.parents)
        loaded_job.package_path = next(filter(Path.exists, package_paths), None)
    scope = OperatorScope(context.user_context, loaded_job.user_packages)
    with enter_scope(scope):
        tracker.input_iterators.append(batches)
        try:
            yield context
            scope.wait_for_threads()
            batches.collector.reject_threads()
            if attempt.transactions and attempt.transactions.failure:
                raise attempt.transactions.failure
            batches.finish_batch()
            if scope.task_scope is None and not _is_only_final_reducer(attempt):
                loaded_job.generator_monitor.check_draws()
        except BaseException as error:
            # A combiner runs inside its mapper's scope, and the innermost scope has the most precise location.
            if tracker.failure_location is None:
                tracker.failure_location = batches.locate_error(error) or RecordLocation()
            raise
        finally:
            batches.collector.reject_threads()
            tracker.input_iterators.remove(batches)


def _is_only_final_reducer(attempt: RunningAttempt) -> bool:
    """Return whether a reducer that has state, such as a seeded generator, runs in no other task than `attempt`'s."""
    is_final_reduce = attempt.id.task.task_type == "reduce" and attempt.job.is_final_step
    return is_final_reduce and settings.REDUCES.get_value(attempt.job.conf) in (None, 1)
