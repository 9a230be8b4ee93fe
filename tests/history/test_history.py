"""The history records a job's statistics, output and profile, and no secrets."""

import os
import threading
import time

import pytest

import mapfold
from helpers import SINGLE_ATTEMPT, sum_counts
from mapfold import Input, Job, JobFailed
from mapfold.history import task_logs
from mapfold.history.event_log import replay_events
from mapfold.history.store import HistoryStore


@pytest.mark.slow
def test_each_attempt_records_its_statistics_and_the_head_and_tail_of_its_output():
    def allocate_and_print(index, line_count):
        start_cpu_s = time.process_time()
        buffer = bytearray(b"x" * 100_000_000)
        while time.process_time() < start_cpu_s + 0.1:
            print(end="")
        time.sleep(0.3)
        for number in range(line_count):
            print("line", number)
        yield len(buffer), 1

    [step] = Job(mapper=allocate_and_print, reducer=sum_counts).run(Input(values=[30_000])).steps
    history = HistoryStore.from_conf({})
    map_success, reduce_success = replay_events(history.read_entries(step.job_id)).successful_attempts
    assert map_success.stats.cpu_s > 0.05
    assert map_success.stats.peak_bytes > reduce_success.stats.peak_bytes + 50e6
    assert dict(map_success.stats.phase_s)["map"] > 0.3
    assert dict(reduce_success.stats.phase_s).keys() >= {"copy", "reduce", "commit"}
    attempts, texts = zip(*task_logs.read_task_logs(history, step.job_id), strict=True)
    assert set(attempts) == {map_success.attempt}
    text = "".join(texts)
    assert text.startswith("line 0\n")
    assert text.endswith("line 29999\n")
    assert "characters are omitted" in text
    assert len(text) < task_logs.HEAD_CHARACTERS + task_logs.TAIL_CHARACTERS + 100


@pytest.mark.parametrize(("pair_count", "tolerance"), [(100, 0), (300_000, 0.2)])
def test_hot_keys_are_exact_for_few_pairs_and_estimated_for_many(inline_backend, pair_count, tolerance):
    def emit_skewed_keys(index, _):
        return (("hot" if number % 4 == 0 else str(number), 1) for number in range(pair_count))

    [step] = Job(mapper=emit_skewed_keys, reducer=mapfold.reducers.sum).run(Input(values="x")).steps
    stats = replay_events(HistoryStore.from_conf({}).read_entries(step.job_id)).successful_attempts[0].stats
    assert stats.hot_keys[0] == ("'hot'", pytest.approx(pair_count / 4, rel=tolerance))


def test_a_profile_shows_only_user_functions(inline_backend, capsys):
    def consume_cpu():
        return sum(range(200_000))

    def map_word(index, word):
        yield word, consume_cpu()

    [step] = (
        Job(mapper=map_word, reducer=sum_counts, conf={"mapreduce.task.profile": True}).run(Input(values="ab")).steps
    )
    profiles = {profile.name.rpartition(".")[2]: profile for profile in step.profile}
    assert profiles.keys() == {"map_word", "consume_cpu", "sum_counts"}
    assert profiles["consume_cpu"].call_count == 2
    assert profiles["map_word"].total_s >= profiles["consume_cpu"].self_time_s > 0
    assert f"consume_cpu ({__file__}:" in capsys.readouterr().err


def test_a_profile_omits_the_calls_of_other_threads(inline_backend):
    def run_in_background():
        pass

    def map_word(index, word):
        thread = threading.Thread(target=run_in_background)
        thread.start()
        thread.join()
        yield word, 1

    [step] = Job(mapper=map_word, conf={"mapreduce.task.profile": True}).run(Input(values="a")).steps
    names = {profile.name.rpartition(".")[2] for profile in step.profile}
    assert {"map_word", "join"} <= names
    assert not {"run_in_background", "run"} & names


@pytest.mark.slow
def test_secrets_reach_neither_history_nor_messages_and_the_files_are_private(
    monkeypatch, isolated_scratch_directory, capsys
):
    def leak_secrets(index, value):
        context = mapfold.context()
        secret_text = f"{dict(context.conf)} {os.environ['MY_API_TOKEN']} ftp://user:{value}@host/"
        context.status = secret_text
        context.counter("group", secret_text).increment()
        print(secret_text)
        time.sleep(0.25)
        yield secret_text, 1

    def raise_key(key, values):
        raise ValueError(key)

    monkeypatch.setenv("MY_API_TOKEN", "hunter-env")
    conf = {"db.password": "hunter\\conf", "url": "postgresql://me:hunter%2Furl@db/x", **SINGLE_ATTEMPT}
    with pytest.raises(JobFailed, match=r"db\.password") as exc_info:
        Job(mapper=leak_secrets, reducer=raise_key, conf=conf).run(Input(values=["hunter-data"]))
    history_directory = HistoryStore.from_conf({}).directory
    history_text = "".join(path.read_text() for path in history_directory.iterdir())
    assert history_text.count("db.password") >= 4
    assert "hunter" not in history_text + str(exc_info.value) + capsys.readouterr().err
    paths = [history_directory, *history_directory.iterdir(), *isolated_scratch_directory.iterdir()]
    assert os.name == "nt" or not any(path.stat().st_mode & 0o077 for path in paths)


def test_an_ordinary_word_is_not_masked_because_of_its_setting_name(inline_backend):
    with pytest.raises(JobFailed, match="KeyError: 'user_id'"):
        Job(mapper=lambda key, row: row["user_id"], conf={"join.key": "user_id"}).run(Input(values=[{}]))
