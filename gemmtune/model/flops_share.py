"""How much of the work that a store knows of lies behind a gain."""

import math
from typing import Self

from pydantic import Field

from gemmtune.model.value import Value
from gemmtune.units import share


class FlopsShare(Value):
    """Each problem's FLOPs times its calls. A GEMM that no Problem describes never reaches a store."""

    covered_flops: float = Field(description="Of the problems that the gain is about.")
    other_flops: float = Field(description="Of the other tunable ones asked for, as those with no result.")

    def narrowed_to(self, flops: float) -> Self:
        """For a gain that is about only so much of what is covered."""
        # The two were added up in different orders, and their rounding must not pass for a missing problem.
        rest = 0 if math.isclose(flops, self.covered_flops) else max(self.covered_flops - flops, 0)
        return self.model_copy(update={"covered_flops": flops, "other_flops": self.other_flops + rest})

    def __str__(self) -> str:
        covered = round(self.covered_flops)
        return share(covered, covered + round(self.other_flops))
