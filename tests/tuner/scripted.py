"""A runner whose times and faults a test gives, with a clock of its own."""

from collections import Counter
from random import Random

from gemmtune.model import Settings, Solution
from gemmtune.tuner.budget import Budget
from gemmtune.tuner.runner import Checked, Rejected, Screened
from gemmtune.tuner.search import Search
from gemmtune.tuner.space import ListedSpace
from tests.factories import LAYER, MI300X

MIB = 1 << 20


def kernel(index, workspace_bytes=0, lossy=False):
    return Solution(index=index, name=f"k{index}", workspace_bytes=workspace_bytes, lossy_reduction=lossy)


class Scripted:
    """The first solution that fits a workspace is the default for it."""

    def __init__(self, times_us, *, noise=0.002, wrong=(), crashing=(), loaded_us=None, seed=0):
        self.times_us, self.noise, self.wrong, self.crashing = times_us, noise, wrong, crashing
        self.loaded_us, self.loads = times_us | (loaded_us or {}), 0
        self.rng, self.now_s, self.screens, self.checks = Random(seed), 0.0, Counter(), []

    def default(self, workspace_bytes):
        return next(solution for solution in self.times_us if solution.workspace_bytes <= workspace_bytes)

    def space(self, hints, exhaustive):
        self.hints = hints
        return ListedSpace(self.times_us)

    def screen(self, solution, best_us, allow_lossy, limit_bytes):
        if limit_bytes is not None and solution not in self.times_us:
            raise Rejected("workspace", "it needs more")
        self.screens[solution] += 1
        if solution.index in self.crashing:
            self.now_s += 30
            raise Rejected("hung", "no answer")
        if solution.lossy_reduction and not allow_lossy:
            raise Rejected("lossy_reduction", "lossy")
        return Screened(solution, self.time_us(solution))

    def time_us(self, solution):
        self.now_s += max(0.001, self.times_us[solution] / 1e6)
        return self.times_us[solution] * self.rng.lognormvariate(0, self.noise)

    def times_under_load_us(self, order, warm_up_s):
        self.loads += 1
        self.now_s += warm_up_s
        return [self.time_us(each) * self.loaded_us[each] / self.times_us[each] for each in order]

    def check(self, solution, other_scalars):
        self.checks.append(solution)
        if solution.index in self.wrong:
            raise Rejected("wrong_result", "D[0, 0] is off")
        return Checked(solution, 1e-3, 1e-2)

    def tune(self, problem=LAYER, hints=(), incumbent=None, avoid=(), alternatives=(), **settings):
        settings = Settings(**settings)
        budget = Budget(None if settings.exhaustive else settings.budget_s, lambda: self.now_s)
        return Search(self, problem, MI300X, settings, budget, self.rng, avoid).run(
            hints, incumbent, alternatives
        )


def kernels(*times_us):
    return {kernel(index): time_us for index, time_us in enumerate(times_us)}
