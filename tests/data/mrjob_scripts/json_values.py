from mrjob.job import MRJob
from mrjob.protocol import JSONValueProtocol


class JsonValuesJob(MRJob):
    """With no reducer, the mapper encodes its output with `OUTPUT_PROTOCOL`."""

    INPUT_PROTOCOL = OUTPUT_PROTOCOL = JSONValueProtocol

    def mapper(self, key, row):
        yield "ignored_key", {**row, "key": key}


if __name__ == "__main__":
    JsonValuesJob.run()
