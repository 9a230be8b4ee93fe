"""Prove properties of a reducer from its source alone, without compiling it."""
