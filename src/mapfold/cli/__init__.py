"""The `mapfold` command. Importing this package must not import Arrow."""
