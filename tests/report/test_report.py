"""The report shows every attempt, has a bounded size, and escapes all user-supplied text."""

import heapq
import os
import random
import re
import shutil
import stat
import subprocess
import time
from html.parser import HTMLParser

import pytest

import mapfold
from helpers import SPLIT_SIZE, TASK_COUNTERS, sum_counts, tokenize_line
from mapfold import Job
from mapfold.cli import main
from mapfold.errors import Failure
from mapfold.history.event_log import LogEntry
from mapfold.history.job_summary import JobSummary
from mapfold.ids import AttemptId, TaskId, new_job_id
from mapfold.report.page import render_page
from mapfold.scheduler import events
from mapfold.scheduler.job_state import JobStateMachine
from mapfold.stats import AttemptStats

MARKUP_INJECTION = (
    "\"'></title></style></pre><img src=x onerror=document.title='ran'><script>document.title='ran'</script>"
)


class ParsedPage(HTMLParser):
    """A parsed page. `markup_names` contains the names of its elements and attributes."""

    def __init__(self, html):
        super().__init__()
        self.markup_names = set()
        self.marks = []
        self.texts = []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.markup_names |= {tag, *(name for name, _ in attrs)}
        if dict(attrs).get("class", "").startswith("mark "):
            self.marks.append(dict(attrs))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture
def render_report(tmp_path):
    """Provide a function that returns the report of the latest job."""

    def run_report_command():
        main.main(["job", "report", "-o", str(tmp_path / "report.html")])
        return (tmp_path / "report.html").read_text("utf-8")

    return run_report_command


def run_job_with_text(user_text, write_file):
    """Run a job that has `user_text` as its name, and as a key, counter, record, status, error and part of a path."""

    def fail_first_attempt(offset, line):
        context = mapfold.context()
        context.status = line
        context.counter(line, line).increment()
        if context.attempt == 0:
            for _ in range(20):  # Long enough for its status to be logged.
                context.counter(line, line).increment()
                time.sleep(0.05)
            raise ValueError(line)
        yield line, 1

    input_path = write_file(user_text, user_text.replace("/", ""))
    Job(mapper=fail_first_attempt, name=user_text, conf={"mapfold.workers": 1}).run(input_path, f"{input_path}.out")


def simulate_job(map_count, slot_count, failure_rate):
    """Return the summary of a job whose attempts take random times, and fail with probability `failure_rate`."""
    state_machine = JobStateMachine()
    rng = random.Random(0)
    entries = []
    end_time_heap = []

    def send_event(now, event):
        entries.append(LogEntry(now, event))
        for action in state_machine.handle_event(event):
            if isinstance(action, events.LaunchAttempt):
                heapq.heappush(end_time_heap, (now + rng.uniform(5, 15), action.attempt))
            elif isinstance(action, events.PlanReduces):
                send_event(now, events.ReducesPlanned(map_count // 10))
            elif isinstance(action, events.CommitJob):
                send_event(now, events.JobCommitted())

    send_event(0.0, events.JobSubmitted("large", map_count, False, slot_count, 99, 99))
    send_event(0.0, events.JobStarted())
    stats = AttemptStats(1, 1, (("start", 1), ("map", 3), ("sort", 1)))
    while end_time_heap:
        now, attempt = heapq.heappop(end_time_heap)
        counters = {TASK_COUNTERS: {"REDUCE_SHUFFLE_BYTES": rng.randrange(10**9)}, "user": {str(attempt): 1}}
        if rng.random() < failure_rate:
            send_event(now, events.AttemptFailed(attempt, Failure(f"at {now}")))
        else:
            send_event(now, events.AttemptSucceeded(attempt, counters, stats))
    return JobSummary(new_job_id(), entries, is_live=False)


def make_attempt_id(task_type, index, number):
    return AttemptId(TaskId(task_type, index), number)


def build_job_with_every_attempt_state():
    job_events = [
        events.JobSubmitted("states", 3, False, 3, 4, 4),
        events.JobStarted((events.AttemptSucceeded(make_attempt_id("map", 0, 0), {}),)),
        events.AttemptTimedOut(make_attempt_id("map", 1, 0), Failure("no progress")),
        events.StragglerDetected(make_attempt_id("map", 2, 0)),
        events.AttemptSucceeded(make_attempt_id("map", 2, 1), {}),
        events.AttemptSucceeded(make_attempt_id("map", 2, 0), {}),  # This attempt has already been killed.
        events.AttemptSucceeded(make_attempt_id("map", 1, 1), {}),
        events.ReducesPlanned(1),
        events.MapOutputLost(
            make_attempt_id("reduce", 0, 0), (make_attempt_id("map", 1, 1),), Failure("a bad checksum")
        ),
    ]
    entries = [LogEntry(time.time() - 10 + index, event) for index, event in enumerate(job_events)]
    return JobSummary(new_job_id(), entries, is_live=True)


def test_each_attempt_state_has_its_own_mark():
    document = ParsedPage(render_page(build_job_with_every_attempt_state()))
    assert {mark["title"].split(",")[0]: mark["class"] for mark in document.marks} == {
        "m_000001_0 failed": "mark failed",
        "m_000001_1 lost": "mark lost",
        "m_000001_2 running": "mark running",
        "m_000002_0 killed": "mark killed",
        "m_000002_1 succeeded (speculative)": "mark map speculative",
        "r_000000_0 killed": "mark killed",
    }
    assert "m_000002_0 killed, 3.0 s" in [mark["title"] for mark in document.marks]
    assert {"Reused from a previous run: 1 map and 0 reduces", "no progress", "a bad checksum"} < {*document.texts}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("map_count", "slot_count"),
    [
        (4000, 2),
        (4000, 1000),
        *(pytest.param(100_000, slot_count, marks=pytest.mark.servers) for slot_count in (2, 1000)),
    ],
)
def test_the_page_is_small_and_every_attempt_is_in_a_mark(map_count, slot_count):
    job = simulate_job(map_count, slot_count, failure_rate=0.05)
    html = render_page(job)
    assert len(html) < 450_000
    matches = [re.search(r"and ([\d,]+) more", mark["title"]) for mark in ParsedPage(html).marks]
    merged_count = sum(int(match[1].replace(",", "")) for match in matches if match)
    assert len(matches) + merged_count == len(job.attempts)


@pytest.mark.slow
def test_keys_are_summed_over_maps_and_estimates_are_labelled(inline_backend, render_report, write_file):
    conf = {SPLIT_SIZE: 6, "mapreduce.task.profile": True}
    Job(mapper=tokenize_line, reducer=sum_counts, reducers=2, conf=conf).run(write_file("a b a\na c a\na c b\n"))
    texts = "|".join(ParsedPage(render_report()).texts)
    assert "|'a'|5|55.6%|" in texts
    assert "Exact counts" in texts
    assert re.search(r"\|r-00000\|[\d.]+ k?B\|7\|2\|r-00001\|[\d.]+ k?B\|2\|1\|", texts)
    assert re.search(r"\|Profile\|.*\|tokenize_line\|", texts)
    Job(mapper=tokenize_line, reducer=sum_counts).run(write_file("a a a b\n" * 5000))
    texts = "|".join(ParsedPage(render_report()).texts)
    assert int(re.search(r"\|'a'\|≈ ([\d,]+)\|", texts)[1].replace(",", "")) == pytest.approx(15_000, rel=0.15)
    assert "Estimates" in texts


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_the_file_is_private_and_user_text_is_escaped(inline_backend, render_report, write_file):
    Job(mapper=lambda offset, line: [(line, 1)], name=MARKUP_INJECTION).run(write_file(MARKUP_INJECTION))
    report_path = write_file("old", "report.html")
    report_path.chmod(0o644)
    document = ParsedPage(render_report())
    assert stat.S_IMODE(report_path.stat().st_mode) == 0o600
    assert {MARKUP_INJECTION, repr(MARKUP_INJECTION)} < {*document.texts}
    assert not document.markup_names & {"img", "script", "src", "href", "onerror"}


@pytest.mark.servers
def test_chromium_creates_no_element_and_runs_no_script_from_user_text(render_report, write_file, tmp_path):
    def load_in_chromium(html):
        options = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
        options += " disable-component-update dump-dom"
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            options += " no-sandbox"
        argv = [*(f"--{option}" for option in options.split()), f"--user-data-dir={tmp_path / 'profile'}"]
        argv = [shutil.which("chromium") or "chromium", *argv, write_file(html, "shown.html").as_uri()]
        return ParsedPage(subprocess.run(argv, capture_output=True, check=True, timeout=60, encoding="utf-8").stdout)

    def remove_security_policy(html):
        html_without_policy, replacement_count = re.subn('<meta http-equiv="Content-Security-Policy"[^>]*>', "", html)
        assert replacement_count == 1
        return html_without_policy

    run_job_with_text("harmless", write_file)
    baseline_page = load_in_chromium(remove_security_policy(render_report()))
    run_job_with_text(MARKUP_INJECTION, write_file)
    html = render_report()
    injected_page = load_in_chromium(remove_security_policy(html))
    assert injected_page.markup_names == baseline_page.markup_names
    assert f"{MARKUP_INJECTION}: succeeded" in injected_page.texts
    assert (
        injected_page.texts.count(MARKUP_INJECTION) == 5
    )  # The name, the status twice, and a counter's group and name.
    assert {f"ValueError: {MARKUP_INJECTION}", repr(MARKUP_INJECTION)} < {*injected_page.texts}
    assert MARKUP_INJECTION in injected_page.marks[0]["title"]
    # Unescaped, the text would run as a script, and the page's content security policy would block the script.
    unescaped_html = html.replace("<body>", f"<body>{MARKUP_INJECTION}")
    assert "ran" in load_in_chromium(remove_security_policy(unescaped_html)).texts
    assert "ran" not in load_in_chromium(unescaped_html).texts
