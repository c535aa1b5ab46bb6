"""Finding, for a problem without a result, one that is almost the same."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cache
from typing import get_args

from more_itertools import map_reduce

from gemmtune.model import Problem
from gemmtune.model.problem import Epilogue
from gemmtune.planning.plan import Difference, NearMiss

# With more, it is simply another problem.
_MOST_DIFFERENCES = 2
# A layer may be tuned at thousands of sizes, of which only the nearest are compared.
_NEAREST_EACH_SIDE = 16
_TOKEN_COUNT = "token count"
# By the start of a word in a key. Any other word is an aspect by itself.
_ASPECTS = {
    "ld": "leading dimension",
    "stride_": "batch stride",
    "align": "alignment",
    "compute": "compute type",
    "bias_type": "bias type",
    "pointer_array": "batch mode",
}
_WHEN_ABSENT = {
    "leading dimension": "packed",
    "batch stride": "packed",
    "epilogue": "none",
    "batch": "1",
    "groups": "none",
}


class NearMisses:
    def __init__(self, known: Iterable[Problem]) -> None:
        ordered = sorted(known, key=lambda problem: problem.n)
        self._by_weight = map_reduce(ordered, lambda problem: (problem.m, problem.k))
        self._by_family = map_reduce(ordered, lambda problem: problem.family)
        self._aspects = cache(_aspects)

    def find(self, wanted: Problem) -> NearMiss | None:
        """The known problem with the fewest differences, and of those the one with the nearest n."""
        peers = (
            *_around(self._by_family.get(wanted.family, ()), wanted.n),
            *_around(self._by_weight.get((wanted.m, wanted.k), ()), wanted.n),
        )
        candidates = [(peer, self._differences(wanted, peer), abs(peer.n - wanted.n)) for peer in peers]
        candidates += [(peer, [_swap(wanted, peer)], 0) for peer in self._swapped(wanted)]
        if not candidates:
            return None
        peer, differences, _ = min(candidates, key=lambda each: (len(each[1]), each[2]))
        if len(differences) > _MOST_DIFFERENCES:
            return None
        named = (Difference(aspect=aspect, wanted=own, found=its) for aspect, own, its in differences)
        return NearMiss(problem=peer, differences=tuple(named))

    def _swapped(self, wanted: Problem) -> list[Problem]:
        """What comes of giving row-major sizes to a column-major library."""
        peers = _around(self._by_weight.get((wanted.n, wanted.k), ()), wanted.m)
        return [each for each in peers if each.n == wanted.m != wanted.n and each.a_type == wanted.a_type]

    def _differences(self, wanted: Problem, peer: Problem) -> list[tuple[str, str, str]]:
        own, its = self._aspects(wanted), self._aspects(peer)
        return [
            (aspect, _value(own, aspect), _value(its, aspect))
            for aspect in own | its
            if own.get(aspect) != its.get(aspect)
        ]


def _swap(wanted: Problem, peer: Problem) -> tuple[str, str, str]:
    return "order of m and n", f"{wanted.m}x{wanted.n}", f"{peer.m}x{peer.n}"


def _around(by_n: Sequence[Problem], n: int) -> Sequence[Problem]:
    place = bisect_left(by_n, n, key=lambda problem: problem.n)
    return by_n[max(place - _NEAREST_EACH_SIDE, 0) : place + _NEAREST_EACH_SIDE]


def _aspects(problem: Problem) -> dict[str, str]:
    """Read from the key, so that exactly what makes a lookup miss is a difference."""
    types, transposes, sizes, *words = str(problem).split()
    options = map_reduce(words, _aspect_of, reducefunc=" ".join)
    return {"type": types, "transposes": transposes, _TOKEN_COUNT: sizes.split("x")[1], **options}


def _aspect_of(word: str) -> str:
    if word in get_args(Epilogue):
        return "epilogue"
    name = word.partition("=")[0].partition(",")[0]
    return next((aspect for start, aspect in _ASPECTS.items() if name.startswith(start)), name)


def _value(aspects: dict[str, str], aspect: str) -> str:
    return aspects.get(aspect, _WHEN_ABSENT.get(aspect, "default")).removeprefix(f"{aspect}=")
