"""One module for each format. A released one never changes."""
