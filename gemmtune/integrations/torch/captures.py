"""Which graphs are being captured, on any thread. `Gates` keeps the list."""

import os

import torch

graphs_in_capture: list[int] = []  # by id


def may_open_handles() -> bool:
    """hipBLASLt ends the process if a handle is made while any thread captures a graph."""
    return not (graphs_in_capture and torch.version.hip)


os.register_at_fork(after_in_child=graphs_in_capture.clear)
