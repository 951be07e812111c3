"""What `dualfit fit` measures on held-out rows, and how it reports that."""
