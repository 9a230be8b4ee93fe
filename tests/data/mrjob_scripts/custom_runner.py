import sys

from mrjob.job import MRJob


class CustomRunnerJob(MRJob):
    def mapper(self, _, line):
        self.increment_counter("input", "lines")
        yield "words", len(line.split())

    def reducer(self, name, counts):
        yield name, sum(counts)


if __name__ == "__main__":
    job = CustomRunnerJob(sys.argv[1:])
    with job.make_runner() as runner:
        runner.run()
        print(dict(job.parse_output(runner.cat_output())), runner.counters())
