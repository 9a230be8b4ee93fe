"""Profile the user's code in the tasks that `mapreduce.task.profile` selects."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from threading import get_ident
from types import CodeType
from typing import TYPE_CHECKING

from mapfold.conf import settings
from mapfold.ids import TaskId
from mapfold.stats import FunctionTime
from mapfold.task.error_report import is_framework_frame
from mapfold.task.progress_tracker import ProgressTracker
from mapfold.udf.user_modules import is_installed

if TYPE_CHECKING:
    from cProfile import Profile

_MAX_REPORTED_FUNCTIONS = 30


@contextmanager
def profile_task(task: TaskId, conf: Mapping[str, str], tracker: ProgressTracker) -> Iterator[None]:
    """Profile the block if `conf` selects `task`, and store the slowest user functions in `tracker`."""
    if not _is_profiled(task, conf):
        yield
        return
    from cProfile import Profile

    # Without builtins, the time in `split` or `sorted` is attributed to the function that calls them.
    profile = Profile()
    profile.enable(builtins=False)  # A `with` statement would enable builtins again.
    _ignore_other_threads()
    profile.clear()
    try:
        yield
    finally:
        profile.disable()
    function_times = sorted(_iter_user_function_times(profile), key=attrgetter("total_s"), reverse=True)
    tracker.profile = tuple(function_times[:_MAX_REPORTED_FUNCTIONS])


def _is_profiled(task: TaskId, conf: Mapping[str, str]) -> bool:
    if not settings.PROFILE.get_value(conf):
        return False
    ranges_setting = settings.PROFILE_MAPS if task.task_type == "map" else settings.PROFILE_REDUCES
    return any(task.index in index_range for index_range in ranges_setting.get_value(conf))


def _ignore_other_threads() -> None:
    """Restrict the running profiler to this thread. `cProfile` would push every thread's calls on one stack."""
    thread_id = get_ident()

    def restrict_callback(callback: Callable[..., object]) -> Callable[..., object]:
        return lambda *arguments: callback(*arguments) if get_ident() == thread_id else None

    monitoring = sys.monitoring
    enabled_events = monitoring.get_events(monitoring.PROFILER_ID)
    monitoring.set_events(monitoring.PROFILER_ID, monitoring.events.NO_EVENTS)
    for event in vars(monitoring.events).values():
        callback = monitoring.register_callback(monitoring.PROFILER_ID, event, None) if event else None
        if callback:
            monitoring.register_callback(monitoring.PROFILER_ID, event, restrict_callback(callback))
    monitoring.set_events(monitoring.PROFILER_ID, enabled_events)


def _iter_user_function_times(profile: Profile) -> Iterator[FunctionTime]:
    """Yield the times in `profile` of the user's functions, and of the library functions that these call."""
    entries = {entry.code: entry for entry in profile.getstats() if isinstance(entry.code, CodeType)}
    pending_codes = [code for code in entries if _is_user_code(code)]
    reachable_codes = set(pending_codes)
    while pending_codes:
        for call in entries[pending_codes.pop()].calls or ():
            code = call.code
            if isinstance(code, CodeType) and code not in reachable_codes and not is_framework_frame(code.co_filename):
                reachable_codes.add(code)
                pending_codes.append(code)
    for code, entry in entries.items():
        if code in reachable_codes:
            location = f"{code.co_filename}:{code.co_firstlineno}"
            yield FunctionTime(code.co_qualname, location, entry.callcount, entry.inlinetime, entry.totaltime)


def _is_user_code(code: CodeType) -> bool:
    filename = code.co_filename
    return not (is_framework_frame(filename) or is_installed(filename) or filename.startswith(("<frozen", "<string>")))
