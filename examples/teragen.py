"""Write the sort benchmark's 100-byte records, the same as Hadoop's TeraGen: `python teragen.py ROWS OUT`."""

from mapfold import FixedLengthOutputFormat, InputFormat, Job, Split

ROWS_PER_MAP = 250_000
# The benchmark's random numbers: each is (previous * A + C) % M, starting from 0.
A, C, M = 0x2360ED051FC65DA44385DF649FCCF645, 0x4A696D47726179524950202020202001, 2**128
FILLER = [b"%X" % (byte >> 4) * 4 + b"%X" % (byte & 15) * 4 for byte in range(256)]


class RandomRowInputFormat(InputFormat):
    def splits(self, inputs, conf):
        if len(inputs) != 1 or not str(inputs[0]).isdecimal():
            raise ValueError("give the number of rows, then the output directory")
        row_count = int(inputs[0])
        return [
            Split("rows", start, min(ROWS_PER_MAP, row_count - start)) for start in range(0, row_count, ROWS_PER_MAP)
        ]

    def reader(self, split, conf):
        # After n steps the number is C * (1 + A + ... + A ** (n - 1)), so a map can start anywhere.
        number = C * (pow(A, split.start, (A - 1) * M) - 1) // (A - 1) % M
        for row in range(split.start, split.start + split.length):
            number = (number * A + C) % M
            yield row, number.to_bytes(16)


def format_record(row, random_bytes):
    filler = b"".join([FILLER[byte] for byte in random_bytes[10:]])
    yield random_bytes[:10], b"\x00\x11%032X\x88\x99\xaa\xbb%b\xcc\xdd\xee\xff" % (row, filler)


Job(
    mapper=format_record, reducers=0, input_format=RandomRowInputFormat(), output_format=FixedLengthOutputFormat(100)
).main()
