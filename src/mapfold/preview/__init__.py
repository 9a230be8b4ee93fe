"""`Job.preview`: run a small sample, and show the records at each stage."""
