"""Connect compiled code to its task: the input columns, the output pairs and the context."""
