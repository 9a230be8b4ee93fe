"""The job state machine, the attempt monitor, and replay of the event log."""

import io
import json
import os
import random

import pytest

from helpers import sum_counts, tokenize_line
from mapfold import Job
from mapfold.errors import Failure
from mapfold.history import store
from mapfold.history.event_log import read_log, replay_events
from mapfold.ids import AttemptId, TaskId
from mapfold.scheduler import events
from mapfold.scheduler.attempt_monitor import AttemptMonitor
from mapfold.scheduler.job_state import JobState, JobStateMachine
from mapfold.scheduler.progress import compute_progress

FIRST_MAP, SECOND_MAP = (AttemptId(TaskId("map", index), 0) for index in range(2))
FIRST_RETRY = AttemptId(FIRST_MAP.task, 1)
FAILURE = Failure("error")


def make_reduce_attempt(index, number=0):
    return AttemptId(TaskId("reduce", index), number)


def start_job(map_count=2):
    state_machine = JobStateMachine()
    state_machine.handle_event(events.JobSubmitted("job", map_count, False, 2, 4, 4))
    state_machine.handle_event(events.JobStarted())
    return state_machine


def test_a_failed_attempt_is_retried_and_its_late_success_ignored():
    state_machine = start_job()
    assert state_machine.handle_event(events.AttemptFailed(FIRST_MAP, FAILURE)) == [
        events.AbortTask(FIRST_MAP),
        events.LaunchAttempt(FIRST_RETRY),
    ]
    assert state_machine.handle_event(events.AttemptSucceeded(FIRST_MAP, {})) == []


def test_a_non_retryable_failure_fails_the_job_and_kills_other_attempts():
    state_machine = start_job()
    actions = state_machine.handle_event(events.AttemptFailed(FIRST_MAP, Failure("bad data", retry=False)))
    assert actions == [events.AbortTask(FIRST_MAP), events.KillAttempt(SECOND_MAP), events.AbortTask(SECOND_MAP)]
    assert state_machine.failed_attempt_count == 1


@pytest.mark.parametrize(("second_record", "expected_state"), [("a", JobState.FAILED), ("b", JobState.MAPPING)])
def test_the_same_exception_on_the_same_record_is_not_tried_a_third_time(second_record, expected_state):
    state_machine = start_job()
    state_machine.handle_event(events.AttemptFailed(FIRST_MAP, Failure("error", record="a")))
    state_machine.handle_event(events.AttemptFailed(FIRST_RETRY, Failure("error", record=second_record)))
    assert state_machine.state is expected_state


def test_a_speculative_attempt_uses_only_an_idle_slot_and_the_slower_attempt_is_killed():
    state_machine = start_job()
    assert state_machine.handle_event(events.StragglerDetected(FIRST_MAP)) == []
    state_machine.handle_event(events.AttemptSucceeded(SECOND_MAP, {}))
    assert state_machine.handle_event(events.StragglerDetected(FIRST_MAP)) == [events.LaunchAttempt(FIRST_RETRY)]
    assert state_machine.handle_event(events.AttemptSucceeded(FIRST_RETRY, {})) == [
        events.KillAttempt(FIRST_MAP),
        events.AbortTask(FIRST_MAP),
        events.PlanReduces(),
    ]
    assert state_machine.failed_attempt_count == 0


@pytest.mark.parametrize(
    ("digest", "expected_attempts"),
    [("same", [make_reduce_attempt(1, 1)]), ("other", [make_reduce_attempt(0, 1), make_reduce_attempt(1, 1)])],
)
def test_completed_reduces_are_rerun_only_if_a_lost_maps_output_changes(digest, expected_attempts):
    state_machine = start_job(map_count=1)
    for event in [
        events.AttemptSucceeded(FIRST_MAP, {}),
        events.ReducesPlanned(2, "same"),
        events.AttemptSucceeded(make_reduce_attempt(0), {}),
    ]:
        state_machine.handle_event(event)
    assert state_machine.handle_event(events.MapOutputLost(make_reduce_attempt(1), (FIRST_MAP,), FAILURE))[-2:] == [
        events.AbortTask(FIRST_MAP),
        events.LaunchAttempt(FIRST_RETRY),
    ]
    state_machine.handle_event(events.AttemptSucceeded(FIRST_RETRY, {}))
    state_machine.handle_event(events.ReducesPlanned(2, digest))
    assert list(state_machine.running_attempts) == expected_attempts
    assert state_machine.tasks[make_reduce_attempt(1).task].failure_count == 0


@pytest.mark.parametrize(("digest", "surviving_number"), [("same", 0), ("other", 1)])
def test_a_lost_map_output_kills_other_reducers_only_if_the_new_output_differs(digest, surviving_number):
    state_machine = JobStateMachine()
    for event in [
        events.JobSubmitted("job", 1, False, 3, 4, 1),
        events.JobStarted(),
        events.AttemptSucceeded(FIRST_MAP, {}),
        events.ReducesPlanned(3, "same"),
        events.MapOutputLost(make_reduce_attempt(0), (FIRST_MAP,), FAILURE, spares_reducers=True),
        events.AttemptFailed(make_reduce_attempt(1), Failure("lost", corrupt_outputs=(str(FIRST_MAP),))),
    ]:
        state_machine.handle_event(event)
    assert set(state_machine.running_attempts) == {FIRST_RETRY, make_reduce_attempt(2)}
    state_machine.handle_event(events.AttemptSucceeded(FIRST_RETRY, {}))
    state_machine.handle_event(events.ReducesPlanned(3, digest))
    expected_attempts = {make_reduce_attempt(0, 1), make_reduce_attempt(1, 1), make_reduce_attempt(2, surviving_number)}
    assert set(state_machine.running_attempts) == expected_attempts
    assert state_machine.failed_attempt_count == 1


def test_the_monitor_times_out_only_stalled_attempts_and_detects_stragglers():
    state_machine = start_job()
    monitor = AttemptMonitor(state_machine, 20, ["map"])
    for event, now in [
        (events.AttemptStarted(FIRST_MAP), 0),
        (events.AttemptStarted(SECOND_MAP), 0),
        (events.AttemptSucceeded(SECOND_MAP, {}), 4),
    ]:
        monitor.observe_event(event, now)
        state_machine.handle_event(event)
    assert list(monitor.check_attempts(5)) == []
    assert list(monitor.check_attempts(7)) == [events.StragglerDetected(FIRST_MAP)]
    progress_event = events.AttemptProgressed(FIRST_MAP, "map", 0.99, "")
    monitor.observe_event(progress_event, 15)
    state_machine.handle_event(progress_event)
    assert list(monitor.check_attempts(34)) == []
    assert [type(event) for event in monitor.check_attempts(36)] == [events.AttemptTimedOut]


def test_progress_counts_running_attempts():
    state_machine = start_job(map_count=4)
    state_machine.handle_event(events.AttemptSucceeded(FIRST_MAP, {}))
    state_machine.handle_event(events.AttemptProgressed(SECOND_MAP, "map", 0.5, "half"))
    assert compute_progress(state_machine).map == pytest.approx(0.37, abs=0.01)
    assert compute_progress(state_machine).status == "half"


def test_progress_counts_a_task_with_a_speculative_attempt_once():
    state_machine = start_job()
    state_machine.handle_event(events.AttemptSucceeded(SECOND_MAP, {}))
    state_machine.handle_event(events.StragglerDetected(FIRST_MAP))
    state_machine.handle_event(events.AttemptProgressed(FIRST_MAP, "map", 0.2, ""))
    state_machine.handle_event(events.AttemptProgressed(FIRST_RETRY, "map", 0.6, ""))
    assert compute_progress(state_machine).map == pytest.approx((1 + 0.6 * 0.95) / 2)


def test_late_duplicate_and_reordered_events_preserve_the_invariants():
    for seed in range(300):
        try:
            simulate_random_job(seed)
        except AssertionError as error:
            error.add_note(f"seed={seed}")
            raise


def simulate_random_job(seed):
    """Run a random job whose events are shuffled and duplicated according to `seed`, and assert the invariants."""
    rng = random.Random(seed)
    state_machine = JobStateMachine()
    map_count = rng.randrange(6)
    reduce_count = rng.randrange(4)
    slot_count = rng.randint(1, 3)
    merge_groups = (tuple(range(1, map_count, 2)), tuple(range(0, map_count, 2))) if seed % 3 else ()
    state_machine.handle_event(
        events.JobSubmitted("job", map_count, not reduce_count, slot_count, 4, 4, merge_groups=merge_groups)
    )
    pending_events = [events.JobStarted()]
    if seed % 10 == 0:
        pending_events.append(events.KillRequested())
    delivered_events = []
    actions = []
    maps_at_launch = {}
    while not state_machine.is_done:
        if delivered_events and rng.random() < 0.3:
            event = rng.choice(delivered_events)
        else:
            event = pending_events.pop(rng.randrange(len(pending_events)))
        if not isinstance(event, events.ReducesPlanned):  # The driver generates this event, and never duplicates it.
            delivered_events.append(event)
        for action in state_machine.handle_event(event):
            actions.append(action)
            successful_maps = tuple(
                success.attempt
                for success in state_machine.successful_attempts
                if success.attempt.task.task_type == "map"
            )
            match action:
                case events.LaunchAttempt(attempt):
                    maps_at_launch[attempt] = successful_maps
                    faults = [
                        events.AttemptFailed(attempt, FAILURE),
                        events.AttemptTimedOut(attempt, FAILURE),
                        events.StragglerDetected(attempt),
                    ]
                    if attempt.task.task_type == "reduce" and map_count > 0:
                        faults.append(events.MapOutputLost(attempt, successful_maps[:1], FAILURE, seed % 4 > 0))
                    pending_events.append(events.AttemptSucceeded(attempt, {"group": {"tasks": 1}}))
                    pending_events += rng.sample(faults, rng.randrange(3))
                case events.PlanReduces():
                    assert len(successful_maps) == map_count
                    pending_events.append(events.ReducesPlanned(reduce_count, str(successful_maps)))
                case events.CommitJob(attempts):
                    reduce_attempts = [attempt for attempt in attempts if attempt.task.task_type == "reduce"]
                    assert all(maps_at_launch[attempt] == successful_maps for attempt in reduce_attempts)
                    pending_events.append(events.JobCommitted())
        assert len(state_machine.running_attempts) <= slot_count

    def list_attempts(action_type):
        return [action.attempt for action in actions if isinstance(action, action_type)]

    successful_attempts = [success.attempt for success in state_machine.successful_attempts]
    assert sorted(list_attempts(events.LaunchAttempt)) == sorted(successful_attempts + list_attempts(events.AbortTask))
    assert all(task.failure_count <= 4 for task in state_machine.tasks.values())
    if state_machine.state is JobState.SUCCEEDED:
        commits = [action.successful_attempts for action in actions if isinstance(action, events.CommitJob)]
        assert commits == [successful_attempts]
        assert state_machine.counters.get("group", {"tasks": 0}) == {"tasks": map_count + reduce_count}


def test_replaying_the_event_log_reproduces_the_job_state(inline_backend, write_file):
    [step] = Job(mapper=tokenize_line, reducer=sum_counts, reducers=2).run(write_file("a b")).steps
    log = step.event_log.read_bytes()
    assert json.loads(log.splitlines()[0]) == {"version": 1, "job_id": step.job_id, "format": "mapfold-events"}
    state_machine = replay_events(read_log(io.BytesIO(log + b'{"time": 1, "ev')))
    assert (state_machine.state, state_machine.reduce_count, state_machine.counters) == (
        JobState.SUCCEEDED,
        2,
        step.counters,
    )
    assert os.name == "nt" or step.event_log.stat().st_mode & 0o077 == 0


def test_a_log_from_a_later_release_is_rejected():
    with pytest.raises(ValueError, match="version 2"):
        list(read_log(io.BytesIO(b'{"version": 2}\n')))


@pytest.mark.slow
def test_history_is_bounded_and_never_fails_a_job(inline_backend, write_file, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(store, "MAX_JOBS", 2)
    input_path = write_file("a", "history/not-a-log")
    for _ in range(3):
        Job(conf={"mapreduce.jobhistory.done-dir": tmp_path / "history"}).run(input_path)
    assert len(os.listdir(tmp_path / "history")) == 3
    assert Job(conf={"mapreduce.jobhistory.done-dir": input_path}).run(input_path).steps[0].event_log is None
    assert "no history is kept" in caplog.text
