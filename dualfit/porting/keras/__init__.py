"""Reading Keras's models, from their files or as objects. Nothing here imports Keras."""
