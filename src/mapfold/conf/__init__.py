"""Configuration: the declared settings, their values, and the resource limits that are derived from them."""
