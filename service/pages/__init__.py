"""The web pages, and the report that is made of the same parts. The report loads no FastAPI."""
