import gc
import signal

from gemmtune.cache import Database
from gemmtune.service.server import Listening, Startup, run_service
from gemmtune.service.settings import ServiceSettings


def test_the_service_is_ready_with_its_workers_target_and_returns_after_a_signal(tmp_path):
    startup = Startup("127.0.0.1", 0, db=str(tmp_path / "db"), device="cpu", default_target="cpu")
    seen = []

    def stop_at_once(listening):
        with Database(listening.database) as database:
            seen.append((listening.port > 0, [target.backend for target in database.targets.all()]))
        signal.raise_signal(signal.SIGTERM)

    run_service(startup, ServiceSettings(), stop_at_once)
    gc.unfreeze()
    assert seen == [(True, ["cpu"])]


def test_an_ipv6_address_is_bracketed_in_the_url():
    assert Listening("::1", 80, "db").url == "http://[::1]:80"
