"""Build a Mapfold chain from the steps of an mrjob job."""

import logging
import sys
from types import FunctionType

from mrjob.job import MRJob

from mapfold.adapters.mrjob.line_formats import LinesInputFormat, LinesOutputFormat, PathsInputFormat
from mapfold.adapters.mrjob.options import MrjobOptions
from mapfold.adapters.mrjob.private_api import overrides_task_loop
from mapfold.adapters.mrjob.protocols import get_protocol_class
from mapfold.adapters.mrjob.script_loader import MrjobScript
from mapfold.adapters.mrjob.substep import SubstepType
from mapfold.adapters.mrjob.tasks import MrjobStep, StepMapper, StepReducer
from mapfold.adapters.streaming.environment import VARIABLE_PREFIX
from mapfold.api.job import Chain, Job
from mapfold.conf import settings
from mapfold.conf.configuration import Configuration
from mapfold.conf.settings.streaming import MAP_KEY_FIELDS, MAPS_IN_ORDER
from mapfold.errors import ValidationError
from mapfold.hadoop.key_fields import warn_of_missing_key_fields
from mapfold.task.operators import find_mutable_state
from mapfold.udf.bytecode import BytecodeAnalysis
from mapfold.udf.fingerprint import compute_fingerprint, make_unique_fingerprint
from mapfold.udf.user_modules import find_source_files

logger = logging.getLogger(__name__)

# mrjob's own runners read directories recursively, and have no task timeout.
_DEFAULT_SETTINGS = {
    settings.SHORT_NAMES.name: True,
    settings.RECURSIVE.name: True,
    settings.TIMEOUT.name: 0,
    MAPS_IN_ORDER.name: True,
}
# Settings that the protocols supersede, each with its only accepted value. None accepts no value.
_FIXED_SETTINGS = {
    **dict.fromkeys([settings.INPUT_FORMAT.name, settings.OUTPUT_FORMAT.name]),
    settings.ERRORS.name: None,
    **{f"stream.{task}.{side}.field.separator": "\t" for task in ("map", "reduce") for side in ("input", "output")},
    settings.SEPARATOR.name: "\t",
}
_STATELESS_JOB_ATTRIBUTES = "options", "increment_counter", "set_status"


def build_chain(job: MRJob, options: MrjobOptions, script: MrjobScript, overrides: Configuration) -> Chain:
    """Build a chain with one Mapfold job for each step of `job`. `overrides` are the command line's settings."""
    descriptions = options.get_step_descriptions()
    version = _compute_script_version()
    jobs = []
    for step_index, description in enumerate(descriptions):
        conf = _build_step_conf(options, step_index, overrides)
        partitioner = job.partitioner()
        if partitioner:
            conf.setdefault(settings.PARTITIONER.name, partitioner)
        # On Hadoop, SORT_VALUES makes the value a second field of the key, and a comparator may depend on that.
        is_sorted_by_line = bool(job.sort_values()) and settings.COMPARATOR.name not in conf
        if job.sort_values() and not is_sorted_by_line:
            conf.setdefault(settings.PARTITIONER.name, "keyfield")
        step = MrjobStep(
            script=script,
            job_class=(type(job).__module__, type(job).__qualname__),
            version=version,
            step_index=step_index,
            description=description,
            arguments=options.get_task_arguments(),
            import_path=options.import_path,
            key_field_count=1 if is_sorted_by_line else MAP_KEY_FIELDS.get_value(conf),
            sort_values=bool(job.sort_values()),
        )
        _configure_reducers(job, step, conf)
        has_reducer = step.has_substep(SubstepType.REDUCER)
        if has_reducer:
            warn_of_missing_key_fields(conf, step.key_field_count, b"\t")
        name_suffix = f" step {step_index + 1}" if len(descriptions) > 1 else ""
        conf.setdefault(settings.JOB_NAME.name, options.get_job_label() + name_suffix)
        input_format = PathsInputFormat() if description.get("input_manifest") else LinesInputFormat()
        jobs.append(
            Job(
                mapper=StepMapper(step),
                reducer=StepReducer(step) if has_reducer else None,
                sort_values=is_sorted_by_line,
                input_format=input_format if step_index == 0 else None,
                output_format=LinesOutputFormat() if step_index == len(descriptions) - 1 else None,
                conf=conf,
            )
        )
    return Chain(jobs)


def _build_step_conf(options: MrjobOptions, step_index: int, overrides: Configuration) -> Configuration:
    """Build the settings of one step. Its jobconf overrides the -conf files in `overrides`, but not -D."""
    conf = Configuration(overrides)
    for name, value in options.get_step_jobconf(step_index).items():
        if name not in overrides or overrides.source(name) != "-D":
            conf.set(name, value, "jobconf")
    for name, value in options.cmdenv.items():
        conf.set(VARIABLE_PREFIX + name, value, "--cmdenv")
    for name, default in (_DEFAULT_SETTINGS | options.get_default_settings()).items():
        conf.setdefault(name, default)
    for name, entries in options.get_cache_entries().items():
        if entries:
            conf[name] = ",".join([*conf.get_strings(name), *entries])
    for name, accepted_value in _FIXED_SETTINGS.items():
        if name in conf and conf[name] != accepted_value:
            raise ValidationError(
                f"the setting {name} is not supported: an mrjob job's protocols read and write its lines"
            )
    return conf


def _configure_reducers(job: MRJob, step: MrjobStep, conf: Configuration) -> None:
    """Set the reducer count in `conf`. With the default order and partitioner, the output is totally ordered."""
    if not step.has_substep(SubstepType.REDUCER):
        conf[settings.REDUCES.name] = 0
        return
    has_default_order = (
        step.key_field_count == 1 and settings.COMPARATOR.name not in conf and settings.PARTITIONER.name not in conf
    )
    reducer_count = settings.REDUCES.get_value(conf)
    if reducer_count == 0:
        raise ValidationError(f"{settings.REDUCES.name}=0 would omit the reducer of step {step.step_index + 1}")
    if reducer_count is None:
        is_parallel = has_default_order and _is_reducer_stateless(job, step)
        logger.debug(
            "step %d: the reducer runs as %s", step.step_index + 1, "many tasks" if is_parallel else "one task"
        )
        conf[settings.REDUCES.name] = "auto" if is_parallel else 1
    elif has_default_order and reducer_count not in (1, "auto"):
        conf[settings.PARTITIONER.name] = "total-order"


def _is_reducer_stateless(job: MRJob, step: MrjobStep) -> bool:
    """Return whether the output of the reducer of `step` is independent of how keys are divided among tasks."""
    if step.description[SubstepType.REDUCER] != {"type": "script"} or overrides_task_loop(type(job)):
        return False
    methods = job.steps()[step.step_index]
    input_protocol, output_protocol = map(get_protocol_class, job.pick_protocols(step.step_index, "reducer"))
    is_built_in = {input_protocol.__module__, output_protocol.__module__} == {"mrjob.protocol"}
    if not is_built_in or "Value" in input_protocol.__name__:
        return False
    function = getattr(methods["reducer"], "__func__", methods["reducer"])
    if methods["reducer_init"] or methods["reducer_final"] or not isinstance(function, FunctionType):
        return False
    is_bound_method = function is not methods["reducer"]
    return not find_mutable_state(function) and not (is_bound_method and _uses_instance_state(function))


def _uses_instance_state(method: FunctionType) -> bool:
    """Return whether `method` may use `self` for anything but the stateless attributes of a job."""
    code = method.__code__
    if not code.co_argcount or "super" in code.co_names:
        return True
    self_name = code.co_varnames[0]
    if self_name in code.co_cellvars:
        return True
    analysis = BytecodeAnalysis(code, include_nested=False)
    return not analysis.is_only_used_for_attributes(self_name, _STATELESS_JOB_ATTRIBUTES)


def _compute_script_version() -> str:
    """Fingerprint, for a resumed run, the script's user modules, and the command line if one of them reads `argv`."""
    arguments = [argument for argument in sys.argv if argument not in ("--resume", "--overwrite", "--json")]
    try:
        sources = [path.read_bytes() for path in find_source_files(["__main__"], ()).values()]
    except OSError, SyntaxError, ValueError:
        return make_unique_fingerprint()
    return compute_fingerprint(sources, arguments if any(b"argv" in source for source in sources) else None)
