"""Sort lines by the text before their first tab. Lines are unchanged, and equal keys stay in input order."""

from collections.abc import Sequence

import pyarrow as pa

from mapfold import Job, TextOutputFormat, argument_parser, batch
from mapfold.hadoop.mappers import require_text
from mapfold.kernels.fields import extract_first_fields


@batch
def emit_lines(offsets: pa.Array, lines: pa.Array) -> tuple[pa.Array, None]:
    return require_text(lines), None


@batch
def extract_first_field(lines: pa.Array) -> pa.Array:
    """Return the text before the first tab of each of `lines`."""
    return extract_first_fields(lines, b"\t")


JOB = Job(name="sort", mapper=emit_lines, sort_key=extract_first_field, output_format=TextOutputFormat())


def main(argv: Sequence[str]) -> None:
    JOB.main(argument_parser("mapfold sort", __doc__).parse_intermixed_args(argv))
