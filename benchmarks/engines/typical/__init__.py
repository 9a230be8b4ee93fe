"""Jobs whose mix of Python features follows a survey of 560 public map and reduce functions.

Each module has the `FUNCTIONS` of one job. None imports Mapfold or reads `offset`, so PySpark runs the same functions.
No result depends on the order of the values.
"""
