"""Submits jobs, and performs the actions that the scheduler returns."""
