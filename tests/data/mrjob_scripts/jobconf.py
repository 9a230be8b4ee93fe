import os

from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob
from mrjob.step import MRStep


class JobconfReadingJob(MRJob):
    JOBCONF = {
        "app.job": True,
        "app.step": "job",
        "app.override": "job",
        "app-hyphenated.name": "${app.job}",
        "mapred.reduce.tasks": 3,
    }

    def steps(self):
        return [
            MRStep(mapper=self.emit_step_setting, reducer=self.forward_values, jobconf={"app.step": 1}),
            MRStep(mapper=self.emit_step_setting),
        ]

    def emit_step_setting(self, key, value):
        setting_values = [jobconf_from_env(name) for name in sorted(self.JOBCONF) if name.startswith("app")]
        yield key or value, [value, *setting_values, os.environ.get("COLOUR")]

    def forward_values(self, key, values):
        yield key, next(values)


if __name__ == "__main__":
    JobconfReadingJob.run()
