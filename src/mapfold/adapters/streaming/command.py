"""The entry point of `mapfold streaming`."""

from collections.abc import Sequence

from mapfold.adapters.streaming.job_builder import build_streaming_job
from mapfold.adapters.streaming.options import parse_options
from mapfold.api.script_main import run_command
from mapfold.driver.console import print_stderr
from mapfold.driver.result import Result

# Hadoop's "Error Launching job", for a missing input or an existing output. Any other failure exits with 1.
_LAUNCH_ERROR_EXIT_CODE = 5


def main(argv: Sequence[str]) -> None:
    args = parse_options(argv)

    def run_job() -> Result:
        job, inputs = build_streaming_job(args)
        if args.verbose:
            for name in sorted(job.conf):
                print_stderr(f"STREAM: {name}={job.conf.get_masked(name)}")
        return job.run(inputs, args.output, overwrite=args.overwrite, resume=args.resume)

    run_command(run_job, args.json, _LAUNCH_ERROR_EXIT_CODE)
