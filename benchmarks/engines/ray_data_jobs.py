"""The sort and sessions of mapfold_jobs.py on Ray Data: ray_data_jobs.py WORKLOAD IN OUT.

The same Python runs for each record, but over batches of Arrow, which Ray Data does much faster than rows or groups.
"""

import sys
from itertools import groupby, pairwise
from operator import itemgetter

import pyarrow as pa
import pyarrow.csv
import ray


def make_batch_mapper(mapper):
    def map_batch(batch):
        keys, values = zip(*map(mapper, batch["text"].to_pylist()), strict=True)
        return pa.table({"key": keys, "value": values})

    return map_batch


def split_key(line):
    key, remainder = line.split("\t", 1)
    return key, remainder


def parse_visit(line):
    user, time, _, _ = line.split("\t")
    return user, int(time)


def count_sessions(block):
    """Count each user's sessions in `block`, which has all the rows of its keys."""
    users = []
    counts = []
    for user, pairs in groupby(zip(block["key"].to_pylist(), block["value"].to_pylist(), strict=True), itemgetter(0)):
        users.append(user)
        times = sorted(time for _, time in pairs)
        counts.append(1 + sum(time - previous_time > 1800 for previous_time, time in pairwise(times)))
    return pa.table({"key": users, "value": counts})


workload, input_path, output_path = sys.argv[1:]
ray.init(log_to_driver=False)
if workload == "sessions":  # Otherwise a sorted block may be split within a key.
    ray.data.DataContext.get_current().target_max_block_size = 1 << 30
# Much faster than read_text, which makes a Python object of each line.
lines = ray.data.read_csv(
    input_path,
    read_options=pyarrow.csv.ReadOptions(column_names=["text"], block_size=8 << 20),
    parse_options=pyarrow.csv.ParseOptions(delimiter="\x01", quote_char=False),
    file_extensions=None,
    override_num_blocks=8,
)
mapper = make_batch_mapper(split_key if workload == "sort" else parse_visit)
pairs = lines.map_batches(mapper, batch_format="pyarrow", batch_size=100_000).sort("key")
if workload == "sessions":
    pairs = pairs.map_batches(count_sessions, batch_format="pyarrow", batch_size=None)


class TextLineSink(ray.data.datasource.BlockBasedFileDatasink):
    def write_block_to_file(self, block, file):
        table = block.to_arrow()
        rows = zip(table["key"].to_pylist(), table["value"].to_pylist(), strict=True)
        file.write("".join([f"{key}\t{value}\n" for key, value in rows]).encode())


pairs.write_datasink(TextLineSink(output_path))
