"""Count the matches of a Java regular expression, and write `count TAB match`, most frequent first."""

import re
from collections.abc import Iterator, Sequence

from mapfold import Descending, Job, TextOutputFormat, argument_parser, overrides_of, reducers
from mapfold.hadoop.java_regex import compile_java_regex
from mapfold.hadoop.mappers import make_regex_mapper


def swap_pair(match: str, count: int) -> Iterator[tuple[int, str]]:
    yield count, match


def main(argv: Sequence[str]) -> None:
    parser = argument_parser("mapfold grep", __doc__, one_input=True)
    parser.add_argument("regex", metavar="REGEX", help="put -- before one that starts with a dash")
    parser.add_argument("group", metavar="GROUP", nargs="?", type=int, default=0, help="the group to count (0: all)")
    args = parser.parse_args(argv) if "--" in argv else parser.parse_intermixed_args(argv)
    try:
        pattern = compile_java_regex(args.regex)
    except re.error as error:
        parser.error(f"bad regular expression {args.regex!r}: {error.msg}")
    if not 0 <= args.group <= pattern.groups:
        parser.error(f"the regular expression has no group {args.group}")
    # As in Hadoop, the sort job has one reducer regardless of -D, so the options become each job's `conf`.
    try:
        conf = overrides_of(args)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    search_job = Job(name="grep-search", mapper=make_regex_mapper(pattern, args.group), reducer=reducers.sum, conf=conf)
    output_format = conf.get("mapreduce.job.outputformat.class") or TextOutputFormat()
    sort_job = Job(
        name="grep-sort", mapper=swap_pair, sort_key=Descending, reducers=1, output_format=output_format, conf=conf
    )
    args.settings = []
    args.generic_options = []
    search_job.then(sort_job).main(args)
