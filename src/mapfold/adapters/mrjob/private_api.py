"""Every use of mrjob's private members. They can change in any release, so the mrjob version is pinned."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from mrjob.job import MRJob
from mrjob.options import _RUNNER_OPTS
from mrjob.protocol import StandardJSONProtocol
from mrjob.runner import MRJobRunner

from mapfold.errors import MapfoldError, ValidationError

StepDescription = dict[str, Any]

RUNNER_OPTION_NAMES = frozenset(_RUNNER_OPTS)
_TASK_LOOP_METHODS = (
    *("execute", "run_mapper", "run_combiner", "run_reducer", "map_pairs", "combine_pairs", "reduce_pairs"),
    *("_combine_or_reduce_pairs", "_read_input", "_wrap_protocols"),
)


def overrides_task_loop(job_class: type[MRJob]) -> bool:
    """Return whether `job_class` overrides a method of mrjob's task loop, so that it must run through `execute`."""
    return any(getattr(job_class, name) is not getattr(MRJob, name) for name in _TASK_LOOP_METHODS)


def get_runner_kwargs(job: MRJob) -> dict[str, Any]:
    """Return the arguments with which `job` would construct one of mrjob's runners."""
    with _convert_validation_errors():
        return dict(job._runner_kwargs())


def is_output_printed(job: MRJob) -> bool:
    """Return whether `job` copies its final output to stdout."""
    return bool(job._should_cat_output())


def set_job_stdin(job: MRJob, lines: Iterable[bytes]) -> None:
    job._stdin = lines


def set_job_stdout(job: MRJob, stream: object) -> None:
    job._stdout = stream


def set_json_decoder(protocol: StandardJSONProtocol, decode_json: Callable[[bytes], Any]) -> None:
    protocol._loads = decode_json


@contextmanager
def _convert_validation_errors() -> Iterator[None]:
    """Convert to ValidationError the built-in exceptions with which mrjob rejects a job's steps or options."""
    try:
        yield
    except MapfoldError:
        raise
    except (ValueError, TypeError) as error:
        raise ValidationError(str(error)) from error


class OptionResolver(MRJobRunner):  # type: ignore[misc]
    """An mrjob runner that never runs. It exposes the options that mrjob has combined from all their sources."""

    def __init__(self, runner_kwargs: dict[str, Any]) -> None:
        with _convert_validation_errors():
            super().__init__(**runner_kwargs)

    def validate_steps(self, steps: list[StepDescription]) -> None:
        """Raise if one of `steps` is not supported. mrjob's constructor calls this."""
        raise NotImplementedError

    def resolve_upload_directory(self, path: str) -> str:
        """Return the path to ship for the directory `path`. mrjob's constructor calls this."""
        raise NotImplementedError

    def _check_steps(self, steps: list[StepDescription]) -> None:
        self.validate_steps(steps)

    def _dir_archive_path(self, path: str) -> str:
        return self.resolve_upload_directory(path)

    def get_option(self, name: str) -> Any:
        return self._opts[name]

    def get_step_descriptions(self) -> list[StepDescription]:
        return list(self._get_steps())

    def get_step_jobconf(self, step_index: int) -> dict[str, str]:
        return dict(self._jobconf_for_step(step_index))

    def get_task_arguments(self) -> list[str]:
        """Return the command-line arguments that the job passes through to its tasks."""
        return list(self._mr_job_extra_args())

    def get_job_label(self) -> str:
        return str(self._label())

    def has_input_manifest(self) -> bool:
        """Return whether the first step has a `mapper_raw`."""
        return bool(self._uses_input_manifest())

    def add_upload(self, upload: dict[str, str]) -> None:
        """Ship `upload`, a result of `parse_legacy_hash_path`, to each task's working directory."""
        self._working_dir_mgr.add(**upload)

    def get_upload_name(self, upload: dict[str, str]) -> str:
        """Return the name of `upload` in a task's working directory."""
        return str(self._working_dir_mgr.name(**upload))

    def get_upload_paths(self, upload_type: str) -> dict[str, str]:
        """Return the paths of the uploads of `upload_type` ("file" or "archive"), by name."""
        return dict(self._working_dir_mgr.name_to_path(upload_type))
