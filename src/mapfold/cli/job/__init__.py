"""The `mapfold job` command."""
