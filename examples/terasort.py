"""Sort 100-byte records by their first ten bytes: `python terasort.py IN... OUT`."""

from mapfold import FixedLengthInputFormat, FixedLengthOutputFormat, Job


def split_key(offset, record):
    yield record[:10], record[10:]


# With `reducers` unset, the output is totally ordered.
Job(mapper=split_key, input_format=FixedLengthInputFormat(100), output_format=FixedLengthOutputFormat(100)).main()
