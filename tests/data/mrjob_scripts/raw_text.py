from mrjob.job import MRJob
from mrjob.protocol import RawProtocol, RawValueProtocol


class RawTextProtocolJob(MRJob):
    """The mapper emits lines without a tab, and values that contain line breaks."""

    INTERNAL_PROTOCOL = RawProtocol
    OUTPUT_PROTOCOL = RawValueProtocol

    def mapper(self, _, line):
        yield line[:2], None
        yield line[:1], f"{line}\nnext\tline\r"

    def reducer(self, prefix, lines):
        yield None, f"{prefix!r}\n{list(lines)!r}"


if __name__ == "__main__":
    RawTextProtocolJob.run()
