"""The immutable description of a run."""
