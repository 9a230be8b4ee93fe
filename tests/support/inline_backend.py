"""A minimal backend: it runs each attempt synchronously, in the driver's process."""

import gc

from mapfold.backends.base import ProgressTracker, make_attempt_report, run_attempt


class InlineBackend:
    def __init__(self, conf, report):
        self.report = report

    def launch(self, spec):
        gc.disable()  # A collected `Result` deletes its files, which would be recorded as the attempt's reads.
        try:
            outcome = run_attempt(spec, ProgressTracker())
        finally:
            gc.enable()
        self.report(make_attempt_report(spec.attempt, outcome))

    def kill(self, attempt):
        pass

    def close(self):
        pass
