"""The variable-length integers of Avro and Protocol Buffers."""

from typing import IO


def read_varint(file: IO[bytes]) -> int:
    """Read an unsigned integer of up to 10 bytes from `file`, or raise `ValueError`."""
    number = 0
    for shift in range(0, 70, 7):
        data = file.read(1)
        if not data:
            raise ValueError("the data ends in the middle of a number")
        number |= (data[0] & 0x7F) << shift
        if data[0] < 0x80:
            return number
    raise ValueError("a number has more than 64 bits")
