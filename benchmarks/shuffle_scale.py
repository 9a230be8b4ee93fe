#!/usr/bin/env python3
"""Estimate the driver's memory and the number of fetches for a sort that is too large to run here.

    python benchmarks/shuffle_scale.py --terabytes 100 --nodes 100 [--reducers 5000]

Simulated attempts pass through the real split size, merge planner, scheduler, map output index and reduce planner.
No data moves. A fetch is one task's read of its segment of one sorted run.
"""

import argparse
import heapq
import itertools
import json
import math
import pickle
import random
import resource
import sys
import time
import uuid
from collections import deque
from types import SimpleNamespace
from typing import NamedTuple

from mapfold.backends.cluster.map_outputs import MapOutputIndex, PendingMerge
from mapfold.backends.cluster.messages import unpickle_runs
from mapfold.conf.configuration import Configuration
from mapfold.conf.resources import compute_worker_budget
from mapfold.counters import FILE_INPUT, TASK
from mapfold.driver.bad_files import mark_bad_files
from mapfold.driver.merge_planner import MergePlan
from mapfold.driver.output_interner import OutputInterner
from mapfold.driver.reduce_planner import downsample_key_samples, plan_reduces
from mapfold.formats.input import Split, compute_split_size
from mapfold.fs.versions import FileVersion
from mapfold.history.redaction import SecretRedactor
from mapfold.ids import AttemptId
from mapfold.records.key_types import ObservedType
from mapfold.scheduler import events
from mapfold.scheduler.job_state import JobState, JobStateMachine
from mapfold.shuffle.range_partition import KeySample
from mapfold.shuffle.run_metadata import SortedRun
from mapfold.stats import AttemptStats, CompilationNote
from mapfold.task.spec import MapInput, TaskOutput
from mapfold.udf.base import UserCode

WORKER_MEMORY_BYTES = 1 << 30
SAMPLES_PER_MAP = 8  # The driver retains fewer, so more would only slow the simulation.
COUNTER_NAMES = "MAP_INPUT_RECORDS", "MAP_OUTPUT_RECORDS", "MAP_OUTPUT_BYTES", "SPILLED_RECORDS"


class BlobName(NamedTuple):
    """A blob handle of the same size as Ray's."""

    server_name: str
    name: str
    size_bytes: int


class SimulatedSort:
    """A sort of `total_bytes` on `node_count` nodes of `core_count` cores, with `reduce_count` or sampled ranges."""

    def __init__(self, total_bytes: int, node_count: int, core_count: int, reduce_count: int | None) -> None:
        slot_count = node_count * core_count
        conf = Configuration({"mapfold.workers": slot_count, "mapfold.memory": slot_count * WORKER_MEMORY_BYTES})
        if reduce_count:
            conf["mapreduce.job.reduces"] = reduce_count
        budget = compute_worker_budget(conf, total_bytes)
        self.job_spec = SimpleNamespace(
            conf=conf, budget=budget, partition_count=reduce_count or 1, code=UserCode(), stored_runs={}
        )
        self.split_bytes = int(compute_split_size(total_bytes, conf))
        # The driver has each map's input as an object, for the commit, and pickled, for the attempts.
        self.planned_inputs = [self.make_map_input(index) for index in range(total_bytes // self.split_bytes)]
        self.map_inputs = pickle.loads(pickle.dumps(list(map(pickle.dumps, self.planned_inputs))))
        self.merge_plan = MergePlan(self.job_spec, self.map_inputs, range(len(self.map_inputs)))
        self.state_machine = JobStateMachine()
        self.index = MapOutputIndex()
        self.outputs: dict[int, TaskOutput] = {}
        self.interner = OutputInterner()
        self.fetch_count = 0
        self.merge_fetch_count = 0
        self.local_merge_fetch_count = 0
        self.run_count = 0
        self.free_nodes = [f"mapfold-{node_index:069}" for node_index in range(node_count)] * core_count
        self.rng = random.Random(0)
        self.now = 0.0
        self.sequence_numbers = itertools.count()
        self.completions: list[tuple[float, int, AttemptId, str, PendingMerge | None]] = []

    def make_map_input(self, index: int) -> MapInput:
        """Return the input of the map at `index`, which reads a file of its own."""
        path = f"hdfs://cluster/data/part-{index:07}"
        version = FileVersion(self.split_bytes, time.time_ns())
        return mark_bad_files(MapInput(0, [Split(path, 0, self.split_bytes)], {path: version}), {})

    def run(self) -> None:
        """Run the driver's event loop on a simulated clock."""
        redactor = SecretRedactor([])
        submission = events.JobSubmitted(
            "sort", len(self.map_inputs), False, len(self.free_nodes), 4, 4, merge_groups=self.merge_plan.groups
        )
        pending_events = deque([submission, events.JobStarted()])
        while not self.state_machine.is_done:
            if not pending_events:
                pending_events += self.complete_next_request()
                continue
            for action in self.state_machine.handle_event(redactor.redact_event(pending_events.popleft())):
                pending_events += self.perform_action(action)
        assert self.state_machine.state is JobState.SUCCEEDED
        assert self.state_machine.counters[TASK]["MAP_INPUT_RECORDS"] > len(self.map_inputs)

    def perform_action(self, action: events.Action) -> list[events.Event]:
        match action:
            case events.LaunchAttempt(attempt):
                self.start_request(attempt, self.free_nodes.pop(), None)
                if attempt.task.task_type == "reduce":
                    self.fetch_count += self.run_count
            case events.PlanReduces():
                outputs = [self.outputs[index] for index in range(len(self.map_inputs))]
                key_ranges, _ = plan_reduces(self.job_spec, outputs, self.state_machine.job.slot_count, None)
                runs = pickle.loads(pickle.dumps([run for output in outputs for run in output.runs]))
                self.run_count = len(self.index.resolve_runs([run.attempt for run in runs]))
                return [events.ReducesPlanned(len(key_ranges))]
            case events.CommitJob():
                return [events.JobCommitted()]
        return []

    def start_request(self, attempt: AttemptId, node: str, merge: PendingMerge | None) -> None:
        duration_s = self.rng.uniform(2, 4) * (len(merge.attempts) / 2 if merge else 1)
        heapq.heappush(self.completions, (self.now + duration_s, next(self.sequence_numbers), attempt, node, merge))

    def complete_next_request(self) -> list[events.Event]:
        """Finish the earliest map, merge or reduce as the dispatcher does, and return the driver's events."""
        self.now, _, attempt, node, merge = heapq.heappop(self.completions)
        if merge:
            runs = unpickle_runs(merge.outputs)
            self.fetch_count += len(runs)
            self.merge_fetch_count += len(runs)
            self.local_merge_fetch_count += sum(handle.server_name == node for _, handle in runs)
            self.index.finish_merge(merge, SortedRun("", 0, 0), BlobName(node, uuid.uuid4().hex, 0))
        elif attempt.task.task_type == "map":
            self.add_map_output(attempt, node)
            membership = self.merge_plan.get_membership(attempt.task)
            merge = membership and self.index.add_member(attempt, membership)
            if merge:
                self.start_request(attempt, node, merge)
                return []
        self.free_nodes.append(node)
        counters = {TASK: {name: self.rng.randrange(1 << 20, 1 << 30) for name in COUNTER_NAMES}}
        counters[FILE_INPUT] = {"BYTES_READ": self.split_bytes}
        phases = tuple((phase, self.rng.random()) for phase in ("start", "map", "sort", "commit"))
        hot_keys = tuple((repr(self.rng.randbytes(5).hex()), 1000 + number) for number in range(10))
        stats = AttemptStats(2.5, 300 << 20, phases, hot_keys, compilation=(CompilationNote("mapper", "split", True),))
        success = events.AttemptSucceeded(attempt, counters, stats)
        return [pickle.loads(pickle.dumps(success))]  # Unpickling copies the strings, as for a node's report.

    def add_map_output(self, attempt: AttemptId, node: str) -> None:
        run_count = math.ceil(1.5 * self.split_bytes / self.job_spec.budget.sort_bytes)  # Rows grow in memory.
        run_bytes = self.split_bytes // run_count
        runs = [SortedRun("", run_bytes, run_bytes, self.rng.randbytes(16)) for _ in range(run_count)]
        handles = [BlobName(node, f"job_{0:027}/{self.rng.randbytes(16).hex()}", run_bytes) for _ in runs]
        [run] = self.index.add_output(attempt, runs, handles)
        sample_count = SAMPLES_PER_MAP if self.job_spec.partition_count == 1 else 0
        samples = [KeySample(self.rng.randbytes(10), self.split_bytes // sample_count) for _ in range(sample_count)]
        key_types = {"key": ObservedType("bytes", repr(self.rng.randbytes(10)))}
        output = TaskOutput([run._replace(attempt=attempt)], samples, key_types, {}, {}, None, frozenset())
        output = self.interner.intern_output(output)
        self.outputs[attempt.task.index] = downsample_key_samples(
            output, attempt.task, len(self.map_inputs), self.job_spec
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--terabytes", type=float, default=100)
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--cores", type=int, default=16, help="on each node")
    parser.add_argument("--reducers", type=int, help="hash partitions, instead of sampled key ranges")
    args = parser.parse_args()
    job = SimulatedSort(int(args.terabytes * 1e12), args.nodes, args.cores, args.reducers)
    job.run()
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    estimate = {
        "maps": len(job.map_inputs),
        "runs_per_reducer": job.run_count,
        "reducers": job.state_machine.reduce_count,
        "fetches": job.fetch_count,
        "local_share_of_merges": round(job.local_merge_fetch_count / max(job.merge_fetch_count, 1), 3),
        "driver_peak_mb": peak_bytes // 10**6,
        "driver_cpu_s": round(time.process_time(), 1),
    }
    print(json.dumps(estimate))


if __name__ == "__main__":
    main()
