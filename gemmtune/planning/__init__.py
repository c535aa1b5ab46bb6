"""What `gemmtune plan` works out. Nothing here writes to a store or launches a kernel.

`situation` finds the target and what is stored for it. `planner` makes a `Plan` (in `plan`) from that and a
workload, with the help of `layers`, `duration`, `near_misses` and `traffic`.
"""
