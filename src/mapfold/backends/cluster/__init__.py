"""Code shared by the backends whose nodes have no disk in common with the driver.

On the driver, `AttemptDispatcher` converts an attempt to an `AttemptRequest`. On a node, `NodeAgent` copies the
request's inputs to the local disk, runs the attempt in a local worker, and returns its output files. Task code is
therefore unaware of the cluster, and a backend supplies only a `BlobStore` and a message transport.
"""
