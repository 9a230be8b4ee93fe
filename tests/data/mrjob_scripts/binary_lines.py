from mrjob.job import MRJob
from mrjob.protocol import BytesValueProtocol


class BinaryLineJob(MRJob):
    INPUT_PROTOCOL = OUTPUT_PROTOCOL = BytesValueProtocol

    def mapper(self, _, line):
        yield None, line[::-1]


if __name__ == "__main__":
    BinaryLineJob.run()
