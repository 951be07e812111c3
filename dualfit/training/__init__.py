"""Deciding what a backend computes: the plan of steps, the fit loop and divergence."""
