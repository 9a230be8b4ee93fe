from mrjob.job import MRJob


class CustomLoopJob(MRJob):
    def map_pairs(self, pairs, step_num=0):
        return super().map_pairs(((key, line.upper()) for key, line in pairs), step_num)

    def mapper(self, _, line):
        yield line[:1], len(line)

    def reducer(self, letter, lengths):
        yield letter, max(lengths)


if __name__ == "__main__":
    CustomLoopJob.run()
