"""SQL only: results, jobs and tokens."""
