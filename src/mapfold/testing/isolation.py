"""Prepare the calling process to run task code, and restore it afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager

from mapfold.records.pickling import collect_classes
from mapfold.task.threads import restore_thread_methods
from mapfold.udf.loaders import LoaderMemo, call_loader, use_memo


@contextmanager
def isolate_task_state(value_classes: dict[str, type]) -> Iterator[None]:
    """Act as a new worker within the block, so that no `per_worker` value passes from one test to another.

    The classes of pickled values are added to `value_classes`, which must be retained for as long as those are read.
    """
    # Without `collect_classes`, cloudpickle would replace the methods of a value's local class with copies.
    with use_memo(LoaderMemo(call_loader)), collect_classes(value_classes), restore_thread_methods():
        yield
