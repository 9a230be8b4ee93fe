"""The sessions workload in Mapfold's batch API."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mapfold import Job, batch


@batch
def parse_visit_batch(offsets, lines):
    columns = pc.split_pattern(lines, "\t", max_splits=2)
    return pc.list_element(columns, 0), pc.list_element(columns, 1).cast(pa.int64())


@batch
def count_session_batch(users, times):
    group_starts = times.offsets.to_numpy()[:-1] - times.offsets[0].as_py()
    is_session_start = np.diff(times.flatten().to_numpy(), prepend=0) > 1800
    is_session_start[group_starts] = True
    return users, np.add.reduceat(is_session_start, group_starts)


if __name__ == "__main__":
    Job(mapper=parse_visit_batch, sort_values=True, reducer=count_session_batch).main()
