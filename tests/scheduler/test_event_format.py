"""The serialized form of each event is part of event log version 1, and must not change."""

from typing import get_args

import msgspec
import pytest

from mapfold.errors import Failure
from mapfold.ids import AttemptId, TaskId
from mapfold.scheduler import events
from mapfold.stats import AttemptStats, FunctionTime

MAP = AttemptId(TaskId("map", 3), 1)
REDUCE = AttemptId(TaskId("reduce", 0), 2)
COUNTERS = {"group": {"name": 7}}
STATS = AttemptStats(1.5, 9, (("map", 0.5),), (("a", 4),), True, (FunctionTime("f", "job.py:1", 2, 0.25, 0.75),))

SERIALIZED_EVENTS = [
    (
        events.JobSubmitted("count", 5, False, 2, 4, 3, 9, "out", "run", 6, 7, events.JobFingerprints("m", "f", "r")),
        '{"type":"JobSubmitted","name":"count","maps":5,"map_only":false,"slots":2,"max_map_failures":4,'
        '"max_reduce_failures":3,"max_bad_records":9,"output":"out","run_id":"run","step":6,"steps":7,'
        '"fingerprints":{"map":"m","files":"f","reduce":"r"}}',
    ),
    (
        events.JobReused("job_1", COUNTERS, 2),
        '{"type":"JobReused","origin":"job_1","counters":{"group":{"name":7}},"reduces":2}',
    ),
    (
        events.JobStarted((events.AttemptSucceeded(MAP, {}),), events.ReducesPlanned(1)),
        '{"type":"JobStarted","recovered":[{"type":"AttemptSucceeded","attempt":[["map",3],1],"counters":{},'
        '"stats":{}}],"plan":{"type":"ReducesPlanned","count":1,"digest":"","note":null}}',
    ),
    (events.AttemptStarted(MAP), '{"type":"AttemptStarted","attempt":[["map",3],1]}'),
    (
        events.AttemptProgressed(MAP, "sort", 0.5, "text"),
        '{"type":"AttemptProgressed","attempt":[["map",3],1],"phase":"sort","fraction":0.5,"status":"text","stats":{}}',
    ),
    (
        events.AttemptStalled(MAP, Failure("")),
        '{"type":"AttemptStalled","attempt":[["map",3],1],"where":{"error":""}}',
    ),
    (
        events.AttemptSucceeded(MAP, COUNTERS, STATS),
        '{"type":"AttemptSucceeded","attempt":[["map",3],1],"counters":{"group":{"name":7}},"stats":{"cpu_s":1.5,'
        '"peak_bytes":9,"phase_s":[["map",0.5]],"hot_keys":[["a",4]],"sampled":true,'
        '"profile":[{"name":"f","place":"job.py:1","calls":2,"own_s":0.25,"total_s":0.75}]}}',
    ),
    (
        events.AttemptFailed(MAP, Failure("e", "in.txt", 4, "r", "t", False, ("path",))),
        '{"type":"AttemptFailed","attempt":[["map",3],1],"failure":{"error":"e","file":"in.txt","offset":4,'
        '"record":"r","traceback":"t","retry":false,"damaged":["path"]},"stats":{},"counters":{}}',
    ),
    (
        events.AttemptTimedOut(MAP, Failure("e")),
        '{"type":"AttemptTimedOut","attempt":[["map",3],1],"failure":{"error":"e"}}',
    ),
    (events.StragglerDetected(MAP), '{"type":"AttemptStraggled","attempt":[["map",3],1]}'),
    (
        events.MapOutputLost(REDUCE, (MAP,), Failure("e")),
        '{"type":"MapOutputLost","attempt":[["reduce",0],2],"maps":[[["map",3],1]],"failure":{"error":"e"}}',
    ),
    (events.ReducesPlanned(2, "d", "n"), '{"type":"ReducesPlanned","count":2,"digest":"d","note":"n"}'),
    (
        events.InputFileSkipped(MAP, (2, 3), Failure("e", bad_file_index=0)),
        '{"type":"InputFileSkipped","attempt":[["map",3],1],"maps":[2,3],"failure":{"error":"e","bad_file_index":0}}',
    ),
    (events.JobCommitted(), '{"type":"JobCommitted"}'),
    (events.ActionFailed(Failure("e")), '{"type":"ActionFailed","failure":{"error":"e"}}'),
    (events.KillRequested(True), '{"type":"KillRequested","keep":true}'),
    (events.RunTerminated("r"), '{"type":"RunTerminated","reason":"r"}'),
    (events.RowLimitReached(2), '{"type":"RowLimitReached","tasks":2}'),
]


@pytest.mark.parametrize(("event", "expected"), SERIALIZED_EVENTS, ids=lambda value: type(value).__name__)
def test_an_event_serializes_as_in_version_1(event, expected):
    assert msgspec.json.encode(event).decode() == expected
    assert msgspec.json.decode(expected, type=events.Event) == event


def test_every_event_type_has_a_pinned_serialized_form():
    assert {type(event) for event, _ in SERIALIZED_EVENTS} == set(get_args(events.Event))


def test_a_job_id_changes_the_identity_of_an_attempt_but_not_its_name():
    qualified_id = MAP.with_job_id("job_1")
    assert str(qualified_id) == str(MAP) == "m_000003_1"
    assert qualified_id.without_job_id() == MAP
    assert qualified_id.is_in_job("job_1")
    assert not qualified_id.is_in_job("job_2")
    assert qualified_id.qualified_name != MAP.with_job_id("job_2").qualified_name
