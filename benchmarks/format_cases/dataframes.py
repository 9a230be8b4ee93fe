"""`Result.to_arrow`, beside reading the same rows from Parquet."""

from functools import partial

import pyarrow.parquet as pq

from format_cases.tables import generate_table
from mapfold import Job


def prepare_to_arrow(has_output, directory, megabytes):
    table = generate_table(megabytes)
    job = Job(output_format="parquet", reducers=0, conf={"mapfold.quiet": True})
    parquet_result = job.run(table, directory / "table")
    result = parquet_result if has_output else job.run(table)
    pq.read_table(directory / "table")  # Writing evicts a part from the page cache, so read the files once first.
    return lambda output_path: len(result.to_arrow()), lambda output_path: len(pq.read_table(directory / "table"))


CASES = {"to-arrow-parquet": partial(prepare_to_arrow, True), "to-arrow-no-output": partial(prepare_to_arrow, False)}
