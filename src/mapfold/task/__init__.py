"""The execution of one map or reduce attempt, which is the same on every backend."""
