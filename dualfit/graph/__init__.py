"""What a model is made of: symbolic tensors, nodes, variables, tracing and checked settings."""
