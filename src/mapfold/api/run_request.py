"""Convert jobs and the arguments of a run to the driver's `JobGraph`."""

import os
from collections.abc import Mapping, Sequence
from io import IOBase
from typing import TYPE_CHECKING

from mapfold.commit.base import OverwriteMode
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.driver.map_planner import Input, as_list, normalize_inputs
from mapfold.driver.result import Result
from mapfold.errors import ArgumentTypeError
from mapfold.hadoop.class_resolution import resolve_classes
from mapfold.plan.graph import JobGraph, JobRequest
from mapfold.shipping.job_package import reject_job_at_import
from mapfold.udf.base import UserCode
from mapfold.udf.validation import validate_user_code

if TYPE_CHECKING:
    from mapfold.api.job import Inputs, Job, Location


def build_job_request(job: Job, conf: Configuration, overrides: Configuration) -> JobRequest:
    """Describe `job` with the formats and classes that `conf` names. The command line's `overrides` take priority."""
    reject_job_at_import()
    input_format = settings.INPUT_FORMAT.resolve_with_argument(job.input_format, conf, overrides)
    output_format = settings.OUTPUT_FORMAT.resolve_with_argument(job.output_format, conf, overrides)
    return JobRequest(resolve_classes(job.code, conf, overrides), conf, input_format, output_format, job.outputs)


def build_chain(
    job_requests: Sequence[JobRequest], inputs: Inputs, output: Location | None, overwrite: OverwriteMode
) -> JobGraph:
    """Validate `inputs`, and build the graph of the chain `job_requests` with the other arguments of `run`."""
    if isinstance(inputs, Mapping | IOBase):  # Their keys or lines would be interpreted as paths.
        raise ArgumentTypeError(
            f"inputs must be paths, not a {type(inputs).__name__}. "
            "For a dict, use Input(pairs=...); for an open file, give its name"
        )
    input_list = [Input(item) if isinstance(item, Result) else item for item in as_list(inputs)]
    for item in input_list:
        if isinstance(item, Input):
            validate_user_code(UserCode(mapper=item.mapper))
    location = None if output is None else os.fspath(output)
    return JobGraph.from_chain(job_requests, list(normalize_inputs(input_list)), location, overwrite)
