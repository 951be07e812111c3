"""Deciding what a backend computes: input checks, the plan of steps, the fit loop and metrics."""
