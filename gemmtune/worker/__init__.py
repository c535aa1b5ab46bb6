"""Work that needs both a store and devices: tuning a workload or a queue, retuning, verifying, diagnosing."""
