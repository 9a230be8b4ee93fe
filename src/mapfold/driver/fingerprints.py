"""Compute the fingerprints that decide whether a resumed run can reuse the results of a phase."""

import sys
from pathlib import Path

from mapfold.scheduler.events import JobFingerprints
from mapfold.shipping.distributed_cache import get_cache_directory
from mapfold.shipping.process_settings import describe_process_settings
from mapfold.task.operators import resolve_shuffle_operators
from mapfold.task.spec import JobSpec
from mapfold.udf.fingerprint import compute_directory_digest, compute_fingerprint
from mapfold.udf.user_packages import get_user_packages
from mapfold.version import __version__

# These settings affect a job's execution, but never its result.
_FINGERPRINT_EXCLUDED_PREFIXES = (
    "fs.s3a.access.key",
    "fs.s3a.secret.key",
    "fs.s3a.session.token",
    "mapfold.bad.files.max",
    "mapfold.bad.records.max",
    "mapfold.jit",
    "mapfold.memory",
    "mapfold.quiet",
    "mapfold.ray.",
    "mapfold.resume.",
    "mapfold.scratch.dir",
    "mapfold.slurm.",
    "mapfold.workers",
    "mapfold.yarn.shuffle.",
    "mapfold.yarn.staging.",
    "mapreduce.am.",
    "mapreduce.cluster.local.dir",
    "mapreduce.framework.name",
    "mapreduce.jdbc.password",
    "mapreduce.job.name",
    "mapreduce.job.priority",
    "mapreduce.job.queuename",
    "mapreduce.job.tags",
    "mapreduce.jobhistory.",
    "mapreduce.map.maxattempts",
    "mapreduce.map.memory.mb",
    "mapreduce.map.output.compress",
    "mapreduce.map.speculative",
    "mapreduce.reduce.maxattempts",
    "mapreduce.reduce.memory.mb",
    "mapreduce.reduce.speculative",
    "mapreduce.task.",
    "yarn.",
)
# These settings affect the output files, but not the shuffle data.
_OUTPUT_SETTING_PREFIXES = ("mapreduce.output.", "mapreduce.job.outputformat.class", "mapfold.output.")


def compute_code_fingerprints(spec: JobSpec, job_directory: Path) -> JobFingerprints:
    """Fingerprint the code and settings of `spec`, and the cache files in `job_directory`, but not the input."""
    code = spec.code
    job_settings = {
        name: value
        for name, value in sorted(spec.conf.get_all_values().items())
        if not name.startswith(_FINGERPRINT_EXCLUDED_PREFIXES)
    }
    user_packages = get_user_packages([*code, *(source.mapper for source in spec.sources)])
    cache_digest = compute_directory_digest(get_cache_directory(job_directory))
    map_side_reducer = code.reducer if resolve_shuffle_operators(code).is_self_combining else None
    map_fingerprint = compute_fingerprint(
        (__version__, sys.version_info[:2], spec.partition_count, cache_digest),
        {name: value for name, value in job_settings.items() if not name.startswith(_OUTPUT_SETTING_PREFIXES)},
        code._replace(mapper=None, reducer=map_side_reducer),
        spec.sources,
        describe_process_settings(),
        user_packages=user_packages,
    )
    files_fingerprint = compute_fingerprint(
        map_fingerprint,
        job_settings,
        spec.output_format,
        spec.named_formats,
        spec.is_final_step,
        user_packages=user_packages,
    )
    reduce_fingerprint = compute_fingerprint(files_fingerprint, code.reducer, spec.shuffle, user_packages=user_packages)
    return JobFingerprints(map_fingerprint, files_fingerprint, reduce_fingerprint)


def add_input_version(code_fingerprints: JobFingerprints, input_version: str) -> JobFingerprints:
    """Combine each of `code_fingerprints` with `input_version`."""
    return JobFingerprints(
        map=compute_fingerprint(code_fingerprints.map, input_version),
        files=compute_fingerprint(code_fingerprints.files, input_version),
        reduce=compute_fingerprint(code_fingerprints.reduce, input_version),
    )
