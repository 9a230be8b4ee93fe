from dataclasses import dataclass

from mrjob.job import MRJob
from mrjob.protocol import PickleProtocol, ReprProtocol


@dataclass
class VisitRecord:
    timestamp: int
    pages: frozenset


class PickleProtocolJob(MRJob):
    INTERNAL_PROTOCOL = PickleProtocol
    OUTPUT_PROTOCOL = ReprProtocol

    def mapper(self, _, line):
        user, timestamp, page = line.split(",")
        yield (user, b"\t\n"), VisitRecord(int(timestamp), frozenset([page]))

    def reducer(self, key, visits):
        yield key, tuple((visit.timestamp, *visit.pages) for visit in visits)


if __name__ == "__main__":
    PickleProtocolJob.run()
