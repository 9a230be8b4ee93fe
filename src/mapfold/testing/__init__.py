"""Unit-test jobs, mappers and reducers in the calling process."""

from mapfold.testing.in_process import run_job
from mapfold.testing.recording_context import RecordingContext, create_context, create_values

__all__ = ["RecordingContext", "create_context", "create_values", "run_job"]
