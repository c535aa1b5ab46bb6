"""One thin adapter for each library, behind the protocols in `protocols`."""
