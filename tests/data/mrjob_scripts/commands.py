from mrjob.job import MRJob
from mrjob.protocol import RawValueProtocol
from mrjob.step import MRStep


class CommandStepJob(MRJob):
    """Command steps use no protocol, so the only Python step decodes its input with `INPUT_PROTOCOL`."""

    OUTPUT_PROTOCOL = RawValueProtocol

    def steps(self):
        return [
            MRStep(mapper_cmd="tr ' ' '\\n'", combiner_cmd=["uniq"], reducer_cmd="uniq"),
            MRStep(mapper=self.emit_uppercase),
        ]

    def emit_uppercase(self, _, word):
        yield None, word.upper()


if __name__ == "__main__":
    CommandStepJob.run()
