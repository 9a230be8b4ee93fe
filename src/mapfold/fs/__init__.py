"""File systems: local, S3 and HDFS access for listing and reading inputs and for publishing outputs."""
