"""Count each word. Words end at a space, tab, line break or form feed, as in Java's StringTokenizer."""

from collections.abc import Sequence

from mapfold import Job, TextOutputFormat, argument_parser, reducers
from mapfold.hadoop.mappers import tokenize_lines

JOB = Job(name="wordcount", mapper=tokenize_lines, reducer=reducers.sum, output_format=TextOutputFormat())


def main(argv: Sequence[str]) -> None:
    JOB.main(argument_parser("mapfold wordcount", __doc__).parse_intermixed_args(argv))
