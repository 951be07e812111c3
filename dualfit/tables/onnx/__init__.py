"""A model for tables as ONNX, from its raw columns to labelled results."""
