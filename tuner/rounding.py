"""Rounding sizes to whole steps, exactly however large they are."""


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step
