from mrjob.job import MRJob
from siblings_text import get_initials

with open("users.csv") as file:  # mrjob's default runner can read this file without an entry in `FILES`.
    USER_COUNT = len(file.readlines())


class SiblingImportJob(MRJob):
    def mapper(self, _, line):
        yield get_initials(line), USER_COUNT * SCALE


if __name__ == "__main__":
    SCALE = 3
    SiblingImportJob.run()
