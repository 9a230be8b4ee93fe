"""The job history: event logs, task logs, and the records of unfinished runs."""
