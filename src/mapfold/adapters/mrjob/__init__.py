"""Run unmodified mrjob scripts, with the job object inside Mapfold's workers."""
