import os

from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob


class ReduceSideJoinJob(MRJob):
    def mapper_init(self):
        self.file_name = os.path.basename(jobconf_from_env("mapreduce.map.input.file"))
        self.has_header = self.file_name == "users.csv" and jobconf_from_env("map.input.start") == "0"
        assert os.environ["map_input_file"].startswith("file://")

    def mapper(self, _, line):
        if self.has_header:
            self.has_header = False
            return
        user, *fields = line.split(",")
        yield user, (self.file_name, fields[-1])

    def reducer(self, user, rows):
        assert int(jobconf_from_env("mapreduce.task.partition")) >= 0
        assert jobconf_from_env("mapreduce.task.ismap") == "false"
        rows = list(rows)
        for user_name in (last_field for file_name, last_field in rows if file_name == "users.csv"):
            yield user_name, [last_field for file_name, last_field in rows if file_name != "users.csv"]


if __name__ == "__main__":
    ReduceSideJoinJob.run()
