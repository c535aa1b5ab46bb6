"""Comparing what the release gave with what today's code gives. Additions are allowed, and nothing else."""

# In a description of an interface, the list of what a caller must give. It may shrink, but not grow.
REQUIRED = "<required>"

# Clock readings, random names, and sentences for people.
_VOLATILE = {"decided_at", "finished_at", "revoked_at", "seen_at", "lease", "next", "token"}
_PROSE = {"detail", "error", "failure", "title"}


def losses(old, new, path=""):
    """A line for each part of the JSON value `old` that `new` lacks or has changed."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, value in old.items():
            if name not in new:
                yield f"{path}/{name} is gone"
            elif name == REQUIRED:
                yield from (f"{path}/{each} is now required" for each in new[name] if each not in value)
            else:
                yield from losses(value, new[name], f"{path}/{name}")
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{path} had {len(old)} items and has {len(new)}"
        else:
            for place, pair in enumerate(zip(old, new, strict=True)):
                yield from losses(*pair, f"{path}/{place}")
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield f"{path} was {old!r:.200} and is {new!r:.200}"


def assert_kept(old, new):
    assert old, "there is nothing to compare"
    lost = list(losses(old, new))
    assert not lost, "\n".join(["changed since the release:", *lost[:40]])


def steady(value):
    """A JSON value in which each text that differs between runs, or may be reworded, is a placeholder."""
    if isinstance(value, list):
        return [steady(item) for item in value]
    if not isinstance(value, dict):
        return value
    # A result's id and time follow from its content, but a job or a token gets new ones.
    is_job_or_token = "priority" in value or "role" in value
    hidden = _VOLATILE | _PROSE | ({"id", "created_at"} if is_job_or_token else set())
    return {
        name: "<text>" if name in hidden and item and isinstance(item, str) else steady(item)
        for name, item in value.items()
    }
