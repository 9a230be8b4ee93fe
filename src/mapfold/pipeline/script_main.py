"""The command line of `Dataset.main`."""

import sys
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mapfold.api.script_main import argument_parser, overrides_of, run_command
from mapfold.backends.local.pool_cache import warm_workers
from mapfold.conf.configuration import Configuration
from mapfold.driver.signals import exit_on_signals
from mapfold.errors import ArgumentTypeError, truncated_repr
from mapfold.pipeline.actions import _DatasetActions
from mapfold.pipeline.configuration import override_settings
from mapfold.pipeline.execution import validate_sink
from mapfold.pipeline.logical import Read

if TYPE_CHECKING:
    from mapfold.driver.result import Result


def run_script(
    build: Callable[[list[str]], object], args: Sequence[str] | Namespace | None, write_options: Mapping[str, Any]
) -> Result:
    """Parse `args`, and write the dataset that `build` returns for IN to OUT, with `write_options`."""
    parser = argument_parser(description=sys.modules["__main__"].__doc__)
    options = args if isinstance(args, Namespace) else parser.parse_intermixed_args(args)
    if options.check:
        parser.error("--check tests a Job, not a Dataset")
    write_options = {**write_options, **{name: True for name in ("overwrite", "resume") if getattr(options, name)}}

    def write_dataset() -> Result:
        with override_settings(overrides_of(options)):
            # A dry run rejects OUT before `build` runs a loop, and while an IN inside OUT is still detectable.
            lines = _DatasetActions(Read((), Configuration(), options.inputs, "text", False), Configuration())
            validate_sink(lines._create_sink(options.output, **write_options))
            dataset = build(options.inputs)
            if not isinstance(dataset, _DatasetActions):
                raise ArgumentTypeError(f"the function of main must return a Dataset, not {truncated_repr(dataset)}")
            return dataset.write(options.output, **write_options)

    # A signal must unwind the stack between the runs too, so that persisted datasets are deleted.
    with exit_on_signals(), warm_workers():
        return run_command(write_dataset, options.json)
