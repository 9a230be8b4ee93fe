"""Seeded random pipelines equal the same computation on lists, on every backend."""

import shutil
from contextlib import closing

import pytest

import random_pipelines
from mapfold import warm_workers
from random_pipelines import check_pipeline


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 0)) for seed in range(32)])
def test_a_random_pipeline_matches_lists(inline_backend, tmp_path, seed):
    check_pipeline(seed, tmp_path)


@pytest.mark.slow
def test_random_pipelines_match_lists_in_worker_processes(tmp_path):
    with warm_workers():
        for seed in range(100, 103):
            (tmp_path / str(seed)).mkdir()
            check_pipeline(seed, tmp_path / str(seed))


@pytest.mark.cluster
@pytest.mark.timeout(400)
@pytest.mark.parametrize("backend", ["ray", "yarn"])
def test_random_pipelines_match_lists_on_a_cluster(backend):
    from cluster_job_runner import ClusterJobRunner  # It imports Ray.

    with closing(ClusterJobRunner()) as runner:
        shutil.copy(random_pipelines.__file__, runner.driver_directory)
        runner.run_job(
            backend,
            "--seeds=0:3",
            f"--directory={runner.shared_directory}",
            conf={"mapreduce.input.fileinputformat.split.maxsize": 3000},
            program=("random_pipelines.py",),
        )
