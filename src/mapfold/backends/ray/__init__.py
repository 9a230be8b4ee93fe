"""The Ray backend: each attempt is a Ray task, and an actor on each node serves the map output on its disk."""
