"""The subprocess of skipping mode: run a mapper, discard its output, and publish the records that it is processing."""

import os
import pickle
import sys
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from mapfold.conf import settings
from mapfold.native.loader import initialize_llvm
from mapfold.records.collector import Collector
from mapfold.shipping.distributed_cache import enter_task_directory
from mapfold.shipping.job_package import load_job
from mapfold.task.attempt_state import RunningAttempt
from mapfold.task.bad_records import BadRecordHandler
from mapfold.task.input_iterator import RecordBatch
from mapfold.task.map_task import run_mapper
from mapfold.task.progress_tracker import ProgressTracker
from mapfold.task.record_skipping import (
    POLL_INTERVAL_S,
    PROGRESS_FIELD,
    START_FIELD,
    STOP_FIELD,
    ProbeRequest,
    map_status,
)
from mapfold.task.spec import JOB_FILE


def run_probe(request: ProbeRequest, status: memoryview) -> None:
    """Run the mapper of `request`, and update `status` for each batch."""
    spec = request.spec
    tracker = ProgressTracker()
    threading.Thread(target=_publish_progress, args=(tracker, status), daemon=True).start()
    initialize_llvm()
    work_directory = request.directory / "work"
    work_directory.mkdir()
    with (
        load_job((spec.job_directory / JOB_FILE).read_bytes()) as job,
        enter_task_directory(job.conf, spec.job_directory, request.directory),
    ):
        attempt = RunningAttempt(spec.attempt, job, request.directory, work_directory, tracker)
        map_input = pickle.loads(spec.task_input)
        max_bad_records = settings.BAD_RECORDS_MAX.get_value(job.conf)
        if max_bad_records:
            attempt.bad_records = BadRecordHandler(request.directory, max_bad_records, tracker.counters)
        collector = Collector(lambda batch: None, job.budget.native_batch_bytes)
        run_mapper(attempt, map_input, collector, partial(_publish_positions, request.single_records, status))


def _publish_positions(
    single_records: range, status: memoryview, batches: Iterator[RecordBatch]
) -> Iterator[RecordBatch]:
    """Yield `batches` from the start of `single_records`, with the indices of each batch's records in `status`."""
    first_index = 0
    for batch in batches:
        stop_index = first_index + len(batch)
        index = max(first_index, single_records.start)
        while index < stop_index:
            next_index = index + 1 if index in single_records else stop_index
            status[START_FIELD] = index
            status[STOP_FIELD] = next_index
            yield batch.slice(index - first_index, next_index - first_index)
            status[STOP_FIELD] = 0
            index = next_index
        first_index = stop_index


def _publish_progress(tracker: ProgressTracker, status: memoryview) -> None:
    parent_pid = os.getppid()
    while os.getppid() == parent_pid:
        status[PROGRESS_FIELD] = hash(tracker.get_progress_token())
        time.sleep(POLL_INTERVAL_S)
    os._exit(1)


if __name__ == "__main__":
    probe_request: ProbeRequest = pickle.loads(Path(sys.argv[1]).read_bytes())
    with map_status(probe_request.directory) as probe_status:
        try:
            run_probe(probe_request, probe_status)
        finally:
            probe_status[STOP_FIELD] = 0  # The attempt itself raises and reports any exception.
            os._exit(0)
