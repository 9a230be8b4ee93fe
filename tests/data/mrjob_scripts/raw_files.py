import os

from mrjob.job import MRJob


class RawFileMapperJob(MRJob):
    def mapper_raw(self, path, uri):
        with open(path, "rb") as file:
            yield os.path.relpath(uri, os.path.dirname(os.path.dirname(uri))), len(file.read())

    def reducer(self, name, sizes):
        yield name, list(sizes)


if __name__ == "__main__":
    RawFileMapperJob.run()
