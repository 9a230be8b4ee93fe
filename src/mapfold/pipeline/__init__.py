"""`Dataset`: a logical plan, its optimizer, and its lowering to a graph of jobs."""
