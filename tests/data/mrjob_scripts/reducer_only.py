from mrjob.job import MRJob
from mrjob.protocol import JSONProtocol


class ReducerOnlyJob(MRJob):
    """The input is valid JSON in encodings that `JSONProtocol.write` does not produce."""

    INPUT_PROTOCOL = JSONProtocol

    def reducer(self, key, values):
        yield key, list(values)


if __name__ == "__main__":
    ReducerOnlyJob.run()
