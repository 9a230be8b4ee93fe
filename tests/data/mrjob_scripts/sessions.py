from mrjob.job import MRJob


class SortedVisitsJob(MRJob):
    SORT_VALUES = True

    def mapper(self, _, line):
        user, timestamp, page = line.split(",")
        yield user, [int(timestamp), page]

    def reducer(self, user, visits):
        yield user, list(visits)


if __name__ == "__main__":
    SortedVisitsJob.run()
