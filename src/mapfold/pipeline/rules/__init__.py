"""The optimizer's rules. None of them changes a result."""
