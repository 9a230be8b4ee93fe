"""Input and output formats: splits, record readers and record writers."""
