"""User-defined functions: base classes, validation and static analysis."""
