from mrjob.job import MRJob


class MixedCountTypesJob(MRJob):
    """(str, int) pairs use the combiner's fast path. `mapper_final` then emits pairs that cannot use that path."""

    SORT_VALUES = True

    def mapper(self, _, line):
        for word in line.split():
            yield word, len(line)
            yield "", -len(line)

    def mapper_final(self):
        yield "tide", 2**70
        yield "\udce9", 1
        yield "tide", True

    def combiner(self, word, numbers):
        for number in numbers:
            yield word, [number]

    def reducer(self, word, numbers):
        yield word, sorted(set(map(repr, numbers)))


if __name__ == "__main__":
    MixedCountTypesJob.run()
