import pytest

from helpers import TASK_COUNTERS, run_on_pairs
from mapfold.conf import resources
from mapfold.conf.resources import MIB, compute_worker_budget, get_worker_count


def test_default_workers_shrink_to_fit_the_budget_and_the_machine(monkeypatch):
    monkeypatch.setattr(resources, "count_usable_cores", lambda: 64)
    monkeypatch.setattr(resources, "_get_usable_memory_bytes", lambda: 256 << 30)
    assert get_worker_count({}) == 64
    assert get_worker_count({"mapfold.memory": "128m"}) == 4
    assert get_worker_count({"mapfold.memory": "128m", "mapfold.workers": "9"}) == 9
    monkeypatch.setattr(resources, "_get_usable_memory_bytes", lambda: 512 << 20)
    assert get_worker_count({}) == 2


def test_many_reducers_increase_the_sort_buffer_within_the_budget_unless_its_size_is_set():
    conf = {"mapfold.memory": "2g", "mapfold.workers": "2", "mapreduce.job.reduces": "1024"}
    assert compute_worker_budget(conf).sort_bytes == 128 * MIB
    assert compute_worker_budget(conf | {"mapreduce.job.reduces": "8"}).sort_bytes == 100 * MIB
    assert compute_worker_budget(conf | {"mapfold.memory": "128m"}).sort_bytes == 16 * MIB
    assert compute_worker_budget(conf | {"mapreduce.task.io.sort.mb": "10"}).sort_bytes == 10 * MIB


def test_limits_are_read_from_every_enclosing_cgroup(write_file, tmp_path):
    write_file("4:cpu,cpuacct:/old\n0::/outer/inner\n", "proc/self/cgroup")
    write_file("max\n", "sys/fs/cgroup/outer/inner/memory.max")
    write_file("1000\n", "sys/fs/cgroup/outer/memory.max")
    write_file("50000\n", "sys/fs/cgroup/cpu/cpu.cfs_quota_us")
    write_file("100000\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us")
    assert list(resources._read_cgroup_limits("", "memory.max", root=tmp_path)) == [[1000]]
    assert list(resources._read_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us", root=tmp_path)) == [
        [50000, 100000]
    ]


def test_block_size_of_a_large_input_allows_a_single_merge_pass():
    conf = {"mapfold.memory": "512m", "mapfold.workers": "2"}
    input_bytes = 4 << 30
    budget = compute_worker_budget(conf, input_bytes)
    assert budget.block_bytes * (2 * input_bytes // budget.sort_bytes) <= budget.merge_bytes
    assert compute_worker_budget(conf, 100 * MIB).block_bytes == MIB // 2
    assert compute_worker_budget(conf, 1 << 50).block_bytes == MIB // 8


@pytest.mark.slow
@pytest.mark.parametrize(("run_count", "expected_merge_count"), [(10, 0), (11, 2), (15, 6), (21, 13)])
def test_intermediate_merges_use_the_minimum_number_of_runs(inline_backend, run_count, expected_merge_count):
    pairs = [(number % 2, number) for number in range(2 * run_count)]
    result = run_on_pairs(pairs, 2, conf={"mapreduce.task.io.sort.factor": 10})
    assert result.counters[TASK_COUNTERS].get("MERGED_MAP_OUTPUTS", 0) == expected_merge_count
    assert list(result.read()) == sorted(pairs)
