"""Fitting tables as they come: a plan for the columns, estimators, and reading files."""
