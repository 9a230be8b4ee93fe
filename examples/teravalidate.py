"""Fail unless 100-byte records are sorted, within and across their files: `python teravalidate.py IN... OUT`.

The output is Hadoop's checksum of the records, which does not depend on their order.
"""

import zlib

from mapfold import FixedLengthInputFormat, Job, Mapper, Reducer


class SplitOrderMapper(Mapper):
    def setup(self, context):
        self.location = None
        self.first_key = None
        self.last_key = b""
        self.checksum = 0

    def map(self, offset, record, context):
        key = record[:10]
        if self.location is None:
            self.location = context.input_file, offset
            self.first_key = key
        if key < self.last_key:
            raise ValueError(f"not sorted: {key.hex()} follows {self.last_key.hex()}")
        self.last_key = key
        self.checksum += zlib.crc32(record)

    def cleanup(self, context):
        if self.location is not None:
            context.write(self.location, (self.first_key, self.last_key, self.checksum))


class BoundaryOrderReducer(Reducer):
    def setup(self, context):
        self.last_key = b""
        self.checksum = 0

    def reduce(self, location, splits, context):
        for first_key, last_key, checksum in splits:
            if first_key < self.last_key:
                raise ValueError(f"not sorted: {first_key.hex()} follows {self.last_key.hex()} at {location}")
            self.last_key = last_key
            self.checksum += checksum

    def cleanup(self, context):
        context.write("checksum", f"{self.checksum:x}")


Job(mapper=SplitOrderMapper, reducer=BoundaryOrderReducer, reducers=1, input_format=FixedLengthInputFormat(100)).main()
