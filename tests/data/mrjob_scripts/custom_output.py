from mrjob.job import MRJob


class DirectOutputJob(MRJob):
    def mapper(self, _, line):
        yield "before", line
        self.stdout.write(b'"direct"\t')
        self.stdout.write(b"%d\n" % len(line))
        self.stdout.flush()
        yield "after", line


if __name__ == "__main__":
    DirectOutputJob.run()
