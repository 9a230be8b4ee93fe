"""Compile a typed subset of Python to machine code, and cache and load that code. `language` is the interface."""
