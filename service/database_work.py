"""Work that reads whole targets, and so runs in the child process of `heavy_work.py`."""

from functools import partial

from gemmtune.cache import Database
from gemmtune.model import Job, Settings, Target
from gemmtune.model.comparison import TargetComparison
from gemmtune.model.schedule import Effort
from gemmtune.model.wire import ComparisonRequest, RetuneRequest
from gemmtune.worker.retune_jobs import submit_retune


def compare(database: Database, request: ComparisonRequest) -> TargetComparison:
    return database.comparisons.compare(**dict(request))


def retune(
    database: Database, target: Target, request: RetuneRequest, settings: Settings, created_by: str
) -> list[Job]:
    effort = Effort(settings, force=request.force, quick_sweeps=settings.is_usual_effort)
    submit = partial(database.jobs.submit, target, priority=request.priority, created_by=created_by)
    return submit_retune(database, target, effort, submit, request.source, request.label)
