"""Show rows, summaries and progress: as HTML in a notebook, and as tables in a terminal."""
