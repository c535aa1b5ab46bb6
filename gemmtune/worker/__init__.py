"""Runs tuning work: a workload on local or Ray devices (`run`), or the queue of a service (`pool`)."""
