"""`--check`: run a sample of the input under variations that must all produce the same output."""
