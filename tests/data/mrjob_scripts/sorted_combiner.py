from mrjob.job import MRJob


class SortedCombinerJob(MRJob):
    """With `SORT_VALUES`, the combiner also receives its values sorted by their encoded text."""

    SORT_VALUES = True

    def mapper(self, _, line):
        user, timestamp, _ = line.split(",")
        yield user, int(timestamp)

    def combiner(self, user, timestamps):
        yield user, next(timestamps)

    reducer = combiner


if __name__ == "__main__":
    SortedCombinerJob.run()
