"""Whether the program relies on a product giving the same bits each time, whatever the clock says."""

import torch


class SameBits:
    def __init__(self) -> None:
        self.are_needed = False  # at first by the user's options, and from then on as `check` has found

    def check(self) -> bool:
        # A checkpointed layer must get the same bits twice, or an MoE's routing changes between the two.
        if torch.are_deterministic_algorithms_enabled() or has_saved_tensor_hooks():
            self.are_needed = True
        return self.are_needed


def has_saved_tensor_hooks() -> bool:
    top_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)  # since 2.8
    return top_hooks is not None and top_hooks(True) is not None


same_bits = SameBits()
