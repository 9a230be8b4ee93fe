"""Translate Python's statements and expressions into calls on an emitter."""
