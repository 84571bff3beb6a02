"""The Markdown, LaTeX and tags around an answer, read the same way in every environment."""
