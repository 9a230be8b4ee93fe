from mrjob.job import MRJob


class CounterReportingJob(MRJob):
    def mapper(self, _, line):
        self.increment_counter("lines, by type", "empty" if not line else "füll")
        self.set_status(f"processing {line}")
        self.stderr.write(b"reporter:counter:direct,lines,2\n")
        yield len(line) % 3, None

    def reducer(self, length_remainder, lines):
        self.increment_counter("groups", length_remainder, -sum(1 for _ in lines))
        yield length_remainder, None


if __name__ == "__main__":
    CounterReportingJob.run()
