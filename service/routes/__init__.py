"""One module for each group of routes, with one router for each role."""
