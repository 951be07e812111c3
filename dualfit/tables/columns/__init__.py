"""What a column holds, and how it becomes a model's inputs. Files and frames both come here."""
