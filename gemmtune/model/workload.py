"""What an application asks of the library."""

from gemmtune.model.problem import Problem
from gemmtune.model.value import BigCount, Value


class Demand(Value):
    """A problem and how often it was called."""

    problem: Problem
    calls: BigCount = 1
