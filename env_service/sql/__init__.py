"""Answer a question about a SQLite database by exploring it."""
