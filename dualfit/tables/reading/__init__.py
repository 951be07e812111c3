"""Finding the table in a user's file. What its columns hold is for `columns` to decide."""
