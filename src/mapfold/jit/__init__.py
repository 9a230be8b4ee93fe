"""Compile users' record functions to machine code, with CPython's semantics.

The translator is an abstract interpreter: it walks a function's syntax tree with typed values, inlines every helper,
and emits source in the kernel language of `mapfold.native`. Whatever it cannot reproduce exactly raises `GuardError`
at run time, and the interpreter then runs that record.
"""
