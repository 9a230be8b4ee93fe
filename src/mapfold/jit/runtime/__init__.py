"""The kernels that compiled functions call. Each gives CPython's result exactly, or raises `GuardError`."""
