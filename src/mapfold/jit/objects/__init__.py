"""Operate on Python objects through the C API, for whatever has no native implementation."""
