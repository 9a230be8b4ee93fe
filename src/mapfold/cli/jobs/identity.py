"""Pass records through with no mapper or reducer. -D sets the formats and all other settings."""

from collections.abc import Sequence

from mapfold import Job, TextOutputFormat, argument_parser

JOB = Job(name="identity", output_format=TextOutputFormat())


def main(argv: Sequence[str]) -> None:
    JOB.main(argument_parser("mapfold identity", __doc__).parse_intermixed_args(argv))
