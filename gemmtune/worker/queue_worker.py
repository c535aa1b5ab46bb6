"""One device working through a queue: claim, tune under a lease, deliver."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from threading import Event

from gemmtune.errors import DatabaseUnavailable, GemmtuneError, LeaseLost, Refused, Untunable, WrongIncumbent
from gemmtune.model import Assignment, Result, Worker
from gemmtune.model.retry import WAITS_FOR_TRITON, is_permanent, next_rest_s
from gemmtune.model.store import QueueStore, WorkerStore
from gemmtune.worker.local_tuners import abort_and_wait
from gemmtune.worker.outages import retry_during_outage
from gemmtune.worker.protocols import DeviceTuner

_IDLE_POLL_S = 1.0
# Renewing a lease is also how a worker learns of a cancellation, so it is done at least this often.
_HEARTBEAT_S = 2.0
_HEARTBEATS_PER_LEASE = 4
# Kubernetes and Slurm both send SIGKILL 30 s after SIGTERM.
_LAST_DELIVERY_S = 15.0
_MAX_REASON_CHARS = 2000

log = logging.getLogger(__name__)


class QueueWorker:
    def __init__(self, queue: QueueStore, workers: WorkerStore, tuner: DeviceTuner, worker: Worker) -> None:
        self._queue = queue
        self._workers = workers
        self._tuner = tuner
        self._worker = worker
        self._woken = Event()
        self._stopped = Event()
        self._stopped_at = 0.0
        self._rest_s = 0.0

    def wake(self) -> None:
        """Look for work now rather than at the next poll."""
        self._woken.set()

    def stop(self) -> None:
        """Make `work` hand back its problem and return."""
        self._stopped_at = time.monotonic()
        self._stopped.set()
        self._woken.set()

    def work(self) -> None:
        """Until stopped, or until the service refuses this worker."""
        self._event("worker started", target=self._worker.target.id, device=str(self._worker.target))
        try:
            with ThreadPoolExecutor(1) as pool:
                while assignment := self._claim():
                    self._tune(assignment, pool)
        except Exception as error:
            self._event("worker gave up", logging.ERROR, reason=str(error))
            raise
        finally:
            self._leave()

    def _claim(self) -> Assignment | None:
        """The next problem; None once stopped."""
        claim = partial(self._queue.claim, self._worker)
        while not self._stopped.is_set():
            try:
                assignment = retry_during_outage(claim, give_up=lambda _: self._stopped.is_set())
            except DatabaseUnavailable:
                break
            if assignment:
                return assignment
            self._pause(_IDLE_POLL_S)
        return None

    def _tune(self, assignment: Assignment, pool: ThreadPoolExecutor) -> None:
        problem = str(assignment.problem)
        self._event("tuning", problem=problem, attempt=assignment.attempt)
        tuning = pool.submit(self._tuner.tune, assignment.problem, assignment.settings, assignment)
        try:
            self._hold_lease(assignment, tuning)
            self._report_outcome(assignment, tuning)
        except LeaseLost as error:
            self._event("dropped", logging.WARNING, problem=problem, reason=str(error))
        except DatabaseUnavailable as error:
            self._event("left to another worker", logging.WARNING, problem=problem, reason=str(error))

    def _hold_lease(self, assignment: Assignment, tuning: Future[Result]) -> None:
        """Renew the lease while the tuning runs. However this ends, the tuning has ended too."""
        tuning.add_done_callback(lambda _: self._woken.set())
        interval_s = min(_HEARTBEAT_S, assignment.lease_s / _HEARTBEATS_PER_LEASE)
        try:
            while not (tuning.done() or self._stopped.is_set()):
                self._pause(interval_s)
                if not tuning.done():
                    self._renew(assignment)
        finally:
            abort_and_wait(self._tuner, tuning)

    def _renew(self, assignment: Assignment) -> None:
        try:
            self._queue.renew(assignment.lease)
        except DatabaseUnavailable as error:
            # Tuning goes on: the result still counts unless another worker has taken over by then.
            self._event("heartbeat missed", logging.WARNING, reason=str(error))

    def _report_outcome(self, assignment: Assignment, tuning: Future[Result]) -> None:
        error = tuning.exception()
        if error is None:
            self._rest_s = 0.0
            self._deliver(assignment, tuning.result())
        elif self._stopped.is_set():
            self._hand_back(assignment)
        else:
            self._fail(assignment, error)

    def _deliver(self, assignment: Assignment, result: Result) -> None:
        try:
            retry_during_outage(
                partial(self._queue.finish, assignment.lease, result), give_up=self._out_of_time
            )
        except Refused as error:
            self._fail(assignment, error)
        else:
            self._event("tuned", logging.INFO, problem=str(result.problem), **_outcome_fields(result))

    def _hand_back(self, assignment: Assignment) -> None:
        self._queue.release(assignment.lease)
        self._event("handed back", problem=str(assignment.problem))

    def _fail(self, assignment: Assignment, error: BaseException) -> None:
        permanent = is_permanent(error)
        reason = str(error) if isinstance(error, GemmtuneError) else repr(error)
        if isinstance(error, WrongIncumbent):  # a worker has no right to quarantine
            reason += ", and is served until an administrator runs `gemmtune quarantine`"
        if self._needs_triton(assignment, error):
            reason = f"{WAITS_FOR_TRITON}: {reason}"
        reason = reason[:_MAX_REASON_CHARS]
        report = partial(self._queue.fail, assignment.lease, reason, permanent=permanent)
        self._event("failed", logging.WARNING, problem=str(assignment.problem), reason=reason)
        retry_during_outage(report, give_up=self._out_of_time)
        if not permanent:
            self._rest_s = next_rest_s(self._rest_s)
            self._stopped.wait(self._rest_s)

    def _needs_triton(self, assignment: Assignment, error: BaseException) -> bool:
        found_nothing = isinstance(error, Untunable) and error.reason == "no_solution"
        availability = self._tuner.availability
        return found_nothing and availability.lacks_triton_for(assignment.problem, assignment.settings)

    def _leave(self) -> None:
        try:
            self._workers.leave(self._worker.id)
        except GemmtuneError as error:
            self._event("worker stopped without signing off", logging.WARNING, reason=str(error))
        else:
            self._event("worker stopped")

    def _out_of_time(self, waited_s: float) -> bool:
        return self._stopped.is_set() and time.monotonic() - self._stopped_at > _LAST_DELIVERY_S

    def _pause(self, duration_s: float) -> None:
        self._woken.wait(duration_s)
        self._woken.clear()

    def _event(self, what: str, level: int = logging.INFO, **fields: object) -> None:
        log.log(level, what, extra={"worker": self._worker.id, **fields})


def _outcome_fields(result: Result) -> dict[str, object]:
    """A speed-up is left out where there is nothing that it could be over."""
    fields: dict[str, object] = {"speedup": result.speedup} if result.has_lt_kernel else {}
    if result.best:
        fields["provider"] = result.best.solution.provider
        if result.beats_default:
            fields["best_speedup"] = result.best.speedup
    return {**fields, "tuning_s": result.tuning_s}
