"""What the parts of `Api` share, above all sending an older service only what it knows."""

from collections.abc import Sized

from gemmtune.client.connection import Connection, Routes
from gemmtune.errors import Refused
from gemmtune.model import Result, StoredResult, Value, Worker
from gemmtune.model.compatibility import Model, restrict_value
from gemmtune.model.features import NO_FEATURES, Features, may_use_unknown, parse_features
from gemmtune.model.listing import Item
from gemmtune.model.providers import holds_providers
from gemmtune.units import counted


class CompatibleRoutes(Routes):
    """Routes that release 0.1 has too, and to which it must be sent only what it knows."""

    def _sendable(self, body: Model) -> Model:
        """Without the parts that the service does not know, which an older one would refuse it for."""
        if may_use_unknown(body.model_dump_json(), NO_FEATURES):
            return restrict_value(body, fetch_features(self._http))
        return body

    def _check_label(self, label: str | None) -> None:
        """Some routes of an older service would ignore the label, and answer with every result."""
        if label is not None and "StoredResult.labels" not in fetch_features(self._http):
            raise Refused(f"the service at {self._http.url} is too old for labels; upgrade it first", "label")

    def _post_worker(self, path: str, worker: Worker) -> bytes:
        """An older service refuses a worker that lists its providers. Asking first would slow every claim."""
        try:
            return self._http.send("POST", path, worker).content
        except Refused:
            if worker.providers is None or holds_providers(fetch_features(self._http)):
                raise
        return self._http.send("POST", path, worker.model_copy(update={"providers": None})).content

    def _whole(self, body: Model) -> Model:
        """For an import, which must lose nothing."""
        if self._sendable(body) is not body:
            raise Refused(f"the service at {self._http.url} is too old to hold all of this; upgrade it first")
        return body


class _Health(Value):
    features: str = ""


def fetch_features(http: Connection) -> Features:
    return parse_features(http.get(_Health, "/healthz").features)


def plain_result(result: Result) -> Result:
    return result.result if isinstance(result, StoredResult) else result


def one_each(http: Connection, answers: list[Item], problems: Sized) -> list[Item]:
    if len(answers) != len(problems):
        raise http.foreign_answer(f"it has {len(answers)} answers for {counted(len(problems), 'problem')}")
    return answers
