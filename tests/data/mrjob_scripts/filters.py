from mrjob.job import MRJob


class PreFilterJob(MRJob):
    def mapper_pre_filter(self):
        return "grep -a tide | tr a-z A-Z"

    def mapper(self, _, line):
        for word in line.split():
            yield word, 1

    def reducer_pre_filter(self):
        return "grep -v '^.T'"

    def reducer(self, word, counts):
        yield word, sum(counts)


if __name__ == "__main__":
    PreFilterJob.run()
