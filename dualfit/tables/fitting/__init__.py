"""From prepared columns and targets to one fitted Sequential."""
