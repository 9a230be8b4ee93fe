"""The YARN backend: a map-only Streaming job allocates containers, and the driver sends them attempts via HDFS."""
