"""Adapters that run the jobs of other frameworks: Hadoop Streaming and mrjob."""
