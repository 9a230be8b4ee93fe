from mrjob.job import MRJob


class MeanLengthJob(MRJob):
    """The reducer requires exactly one combiner pass over every pair. The combiner also changes the key."""

    def mapper(self, _, line):
        for word in line.split():
            yield word, len(line)

    def combiner_init(self):
        self.value_count = 0

    def combiner(self, word, lengths):
        lengths = list(lengths)
        self.value_count += len(lengths)
        self.increment_counter("combiner", "values", len(lengths))
        yield word[0], {"sum": sum(lengths), "count": len(lengths)}

    def combiner_final(self):
        yield "all", {"sum": 0, "count": self.value_count}

    def reducer(self, letter, partial_sums):
        partial_sums = list(partial_sums)
        total_count = sum(partial_sum["count"] for partial_sum in partial_sums)
        yield letter, (total_count, sum(partial_sum["sum"] for partial_sum in partial_sums) / total_count)


if __name__ == "__main__":
    MeanLengthJob.run()
