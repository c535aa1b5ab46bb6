"""From the form for a job to the job."""

import hashlib
import json
import re
from dataclasses import replace

from gemmtune.errors import Refused
from gemmtune.formats.readers import ReadOptions, Unreadable, Workload, parse_shape
from gemmtune.model import Job, explain
from gemmtune.model.jobs import JobOrigin
from gemmtune.model.schedule import by_importance
from gemmtune.service.heavy_work import HeavyWork
from gemmtune.service.pages.forms import Typed, Upload, filled_in, tuning_settings, validated
from gemmtune.service.pages.wording import FIELDS, READING_FIELDS, reworded
from gemmtune.units import counted

# `form_id` is new each time that the form is shown.
JOB_FIELDS = ("form_id", "shapes", "target", "label", "budget_s", "providers", *READING_FIELDS)

_BETWEEN_SHAPES = re.compile(r"(?<=\d)[,;\s]+(?=\d)")
# Typed shapes are checked in the service's own process.
_MOST_SHAPES = 1000
_MOST_REMARKS = 30
_MAX_REMARK_CHARS = 500
# What the reader calls a stream.
_UNNAMED = re.compile(r"^input\b")


def submit_form(heavy: HeavyWork, typed: Typed, upload: Upload | None, caller: str) -> Job:
    service = heavy.service
    target = service.resolve_target(typed.get("target"))
    settings = tuning_settings(typed, service.settings.tuning)
    label = validated(JobOrigin, filled_in(typed, ["label"])).label
    source = upload.name if upload else ""
    given = {**filled_in(typed, READING_FIELDS), "file_name": source, "target": target}
    if given.get("trans") == "NN":  # the menu always sends a value, and this one is no choice
        del given["trans"]
    workload = _read(heavy, typed, upload, validated(ReadOptions, given))
    remarks = _remarks(workload, source)
    submission = _submission(typed, upload, caller)
    while True:
        job = service.submit(
            target,
            by_importance(workload.demands),
            settings,
            quick_sweeps="budget_s" not in typed and settings.is_usual_effort,
            label=label,
            source=source,
            remarks=remarks,
            submission=submission,
            created_by=caller,
        )
        if submission is None or job.state not in ("cancelled", "failed"):
            return job
        # Whoever goes back and sends the same form after such an end wants another try.
        submission = f"after {job.id}"


def _submission(typed: Typed, upload: Upload | None, caller: str) -> str | None:
    """The same for both halves of a double click, and different once anything in the form is changed."""
    if "form_id" not in typed:
        return None
    digest = hashlib.sha256(json.dumps([caller, typed, upload and upload.name]).encode())
    digest.update(upload.content if upload else b"")
    return digest.hexdigest()


def _read(heavy: HeavyWork, typed: Typed, upload: Upload | None, options: ReadOptions) -> Workload:
    contents = [upload.content] if upload else []
    if "shapes" in typed:
        contents.append(_shape_list(typed["shapes"], options))
    if not contents:
        raise Refused("There is nothing to tune: type a shape such as 4096x128x4096, or choose a file.")
    try:
        workload = heavy.read_workload(*contents, options=options)
    except Unreadable as error:
        raise Refused(_naming(upload.name if upload else "", str(error))) from error
    if all(demand.problem.is_empty for demand in workload.demands):
        raise Refused(f"There is nothing to tune: {workload.demands[0].problem} has a size of 0.")
    return workload


def _shape_list(text: str, options: ReadOptions) -> bytes:
    """In a file a bad line is skipped; a mistyped shape should be sent back instead."""
    shapes = _BETWEEN_SHAPES.split(text.strip(",; "))
    try:
        if len(shapes) > _MOST_SHAPES:
            raise ValueError(f"there are more than {_MOST_SHAPES:,}; put them in a file")
        for shape in shapes:
            parse_shape(shape, options)
    except ValueError as error:
        raise Refused(f"{FIELDS['shapes']}: {explain(error)}") from error
    return "\n".join(shapes).encode()


def _remarks(workload: Workload, source: str) -> list[str]:
    """Only our own words are changed. A line that is quoted from the file stays as it is."""
    skipped = (
        replace(each, why=reworded(each.why), where=_naming(source, each.where)) for each in workload.skipped
    )
    lines = replace(workload, notes=tuple(map(reworded, workload.notes)), skipped=tuple(skipped)).report()
    if empty := [demand.problem for demand in workload.demands if demand.problem.is_empty]:
        lines.insert(0, f"{counted(len(empty), 'problem')} left out for a size of 0, such as {empty[0]}")
    if len(lines) > _MOST_REMARKS:
        lines[_MOST_REMARKS:] = [f"and {counted(len(lines) - _MOST_REMARKS, 'more remark')}"]
    return [line[:_MAX_REMARK_CHARS] for line in lines]


def _naming(source: str, text: str) -> str:
    return _UNNAMED.sub(lambda unnamed: source or unnamed[0], text)
