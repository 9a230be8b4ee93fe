"""Each module has `CASES`: {name: case}.

`case(directory, megabytes)` creates its data in `directory` and returns two functions, Mapfold's and the baseline's.
Each function takes an empty output directory and returns the number of records or bytes processed,
or that count and the elapsed seconds if startup time must be excluded.
"""

from mapfold import Configuration

BATCH_BYTES = 1 << 20


def read_splits(input_format, path, conf=None) -> int:
    """Read every split as a map does."""
    conf = Configuration(conf)
    record_count = 0
    for split in input_format.splits([path], conf):
        reader = input_format.reader(split, conf)
        record_count += sum(map(len, reader.batches(BATCH_BYTES)))
        reader.close()
    return record_count


def write_part(output_format, directory, batches, conf=None) -> int:
    """Write one part as a reduce does."""
    writer = output_format.writer(directory / "part-r-00000", Configuration(conf))
    for batch in batches:
        writer.write_batch(batch)
    writer.close()
    return sum(map(len, batches))
