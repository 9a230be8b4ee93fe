"""A pool of long-running node agents that communicate with the driver through files, and open no port.

The cluster manager (YARN or Slurm) only starts the agents. Requests, reports, blobs and the driver's lease are files
in a `StagingDirectory`.
"""
