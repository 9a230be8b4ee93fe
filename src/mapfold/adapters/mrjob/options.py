"""A job's options, which mrjob's own code combines from the class, the command line and mrjob.conf."""

import logging
import os
from pathlib import Path
from typing import Any

from mrjob.job import MRJob
from mrjob.setup import parse_legacy_hash_path

from mapfold.adapters.mrjob.private_api import RUNNER_OPTION_NAMES, OptionResolver, StepDescription, get_runner_kwargs
from mapfold.conf import settings
from mapfold.conf.settings.generic_options import OPTION_ARCHIVES, OPTION_FILES
from mapfold.errors import ValidationError
from mapfold.fs.paths import parse_url, to_local_path

_SUPPORTED_OPTIONS = {"cmdenv", "hadoop_version", "jobconf", "label", "local_tmp_dir", "num_cores", "py_files"}
_SUPPORTED_OPTIONS |= {"upload_archives", "upload_dirs", "upload_files"}
# These cannot affect the output.
_IGNORED_OPTIONS = {"bootstrap_mrjob", "check_input_paths", "cleanup", "cleanup_on_failure", "owner", "read_logs"}
_SETTINGS_BY_OPTION = {"num_cores": settings.WORKERS.name, "local_tmp_dir": settings.LOCAL_DIR.name}
_STEP_CLASS_NAMES = {
    "jar": "JarStep",
    "spark": "SparkStep",
    "spark_jar": "SparkJarStep",
    "spark_script": "SparkScriptStep",
}


class MrjobOptions(OptionResolver):
    """The options of `job`. The constructor raises ValidationError for an option or a step that is not supported."""

    OPT_NAMES = OptionResolver.OPT_NAMES | _SUPPORTED_OPTIONS | {"python_bin", "sh_bin", "sort_bin", "task_python_bin"}

    def __init__(self, job: MRJob) -> None:
        self.alias = job.options.runner or "inline"
        if self.alias not in ("inline", "local"):
            raise ValidationError(
                f"-r {self.alias} is not supported. Omit -r; "
                f"for a cluster, add -D {settings.FRAMEWORK.name}=yarn or ray"
            )
        runner_kwargs = get_runner_kwargs(job)
        runner_kwargs.pop("mrjob_cls", None)
        _validate_runner_kwargs(runner_kwargs)
        if not runner_kwargs["steps"]:
            raise ValidationError(f"{type(job).__name__} has no steps: define a mapper, a reducer or steps()")
        logging.getLogger("mrjob.conf").setLevel(logging.ERROR)  # Silence the warning about a missing mrjob.conf.
        super().__init__(runner_kwargs)
        for name in sorted(self.OPT_NAMES - _SUPPORTED_OPTIONS - _IGNORED_OPTIONS):
            if self.get_option(name):
                raise ValidationError(
                    f"the option {name} in mrjob.conf is not supported. Remove the option, or add --no-conf"
                )
        self.cmdenv: dict[str, str] = {name: str(value) for name, value in self.get_option("cmdenv").items()}
        libraries = [parse_legacy_hash_path("file", path) for path in self.get_option("py_files")]
        for library in libraries:
            self.add_upload(library)
        self.import_path = [self.get_upload_name(library) for library in libraries]
        self.import_path += filter(None, self.cmdenv.get("PYTHONPATH", "").split(os.pathsep))

    def validate_steps(self, steps: list[StepDescription]) -> None:
        for step_number, step in enumerate(steps, 1):
            if step["type"] != "streaming":
                raise ValidationError(
                    f"step {step_number} is a {_STEP_CLASS_NAMES[step['type']]}, which is not supported"
                )
            if step.get("input_manifest") and step_number > 1:
                raise ValidationError(f"step {step_number} has a mapper_raw, which only the first step can have")

    def resolve_upload_directory(self, path: str) -> str:
        """Return `path` itself, since Mapfold ships a directory without creating an archive."""
        if not os.path.isdir(path):
            raise NotADirectoryError(f"{path}, in DIRS or --dirs, is not a local directory")
        return path

    def get_hadoop_version(self) -> str | None:
        version: str | None = self.get_option("hadoop_version")
        return version

    def get_default_settings(self) -> dict[str, object]:
        """Return the options that correspond to Mapfold settings, by setting name."""
        values = {setting_name: self.get_option(name) for name, setting_name in _SETTINGS_BY_OPTION.items()}
        return {setting_name: value for setting_name, value in values.items() if value}

    def get_cache_entries(self) -> dict[str, list[str]]:
        """Return the entries of `-files` and `-archives`, including the script, by setting name."""
        entries: dict[str, list[str]] = {OPTION_FILES.name: [], OPTION_ARCHIVES.name: []}
        for upload_type in ("file", "archive"):
            for name, path in sorted(self.get_upload_paths(upload_type).items()):
                location = path if parse_url(path) else Path(os.path.abspath(to_local_path(path))).as_uri()
                is_archive = upload_type == "archive" and not os.path.isdir(path)
                setting = OPTION_ARCHIVES if is_archive else OPTION_FILES
                entries[setting.name].append(f"{location}#{name}")
        return entries


def _validate_runner_kwargs(runner_kwargs: dict[str, Any]) -> None:
    """Raise ValidationError if `runner_kwargs` select a format other than text, or set an unsupported option."""
    for name in ("hadoop_input_format", "hadoop_output_format"):
        class_name = runner_kwargs[name]
        if class_name and class_name.rpartition(".")[2] not in ("TextInputFormat", "TextOutputFormat"):
            raise ValidationError(f"{name.upper()} = {class_name!r} is not supported: mrjob jobs read and write text")
    unsupported_names = sorted(RUNNER_OPTION_NAMES - _SUPPORTED_OPTIONS - _IGNORED_OPTIONS)
    for name in [*unsupported_names, "step_output_dir", "max_output_files"]:
        if runner_kwargs.get(name) not in (None, [], {}):
            alias = " (or LIBJARS)" if name == "libjars" else ""
            raise ValidationError(f"the option --{name.replace('_', '-')}{alias} is not supported")
