"""Checking that backends agree: `compare`, its gaps, and the tutorials' report."""
