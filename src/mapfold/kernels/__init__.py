"""Array kernels: loops over Arrow and NumPy buffers that read no settings."""
