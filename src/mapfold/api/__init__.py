"""The public API: jobs, chains and the command line of a script."""
