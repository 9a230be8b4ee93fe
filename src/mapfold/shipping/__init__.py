"""Transfer user code and its state from the driver to a worker, as a new copy for each attempt."""
