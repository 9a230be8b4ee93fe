"""The bundled jobs of the `mapfold` command. They use only the public API, `mapfold.hadoop` and kernels."""
