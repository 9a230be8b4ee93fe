from mrjob.job import MRJob


class VisitProtocol:
    """The text before the tab contains both the key and the first field of the value."""

    def read(self, line):
        user, timestamp, page = line.decode().replace("\t", ",").split(",")
        return user, (int(timestamp), page)

    def write(self, user, visit):
        return f"{user},{visit[0]:06}\t{visit[1]}".encode()


class CustomProtocolJob(MRJob):
    INPUT_PROTOCOL = VisitProtocol

    def internal_protocol(self):
        return VisitProtocol()

    def mapper(self, user, visit):
        yield [user, visit]

    def reducer(self, user, visits):
        for timestamp, page in visits:
            yield user, f"{page} at {timestamp}"


if __name__ == "__main__":
    CustomProtocolJob.run()
