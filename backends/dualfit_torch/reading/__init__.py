"""Reading a torch module: run its forward, and make each call again with dualfit's layers."""
