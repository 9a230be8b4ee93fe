"""The Slurm backend: a pool of agents that one `srun` starts, on a file system that all nodes mount."""
