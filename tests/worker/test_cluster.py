"""`tune --ray` against a real Ray cluster on loopback."""

import socket
import tempfile
from contextlib import contextmanager
from importlib.util import find_spec

import psutil
import pytest

from gemmtune.cache import Database
from gemmtune.model import Guidance, Problem, Settings
from gemmtune.model.schedule import Effort
from gemmtune.worker.run import Run
from tests.support import lacking
from tests.support.cli import run_gemmtune
from tests.support.rig import GFX1100, read_launches
from tests.support.waiting import eventually, is_gone, is_tuner
from tests.worker.scripted import demands

QUICK = Settings(budget_s=0.02)


@pytest.fixture(scope="module", autouse=True)
def _ray_installed():
    if not find_spec("ray"):
        lacking("ray", "Ray is not installed: install gemmtune with its `ray` extra")


@pytest.fixture(scope="module")
def cluster():
    """A head that takes no work."""
    # Ray's socket paths would be too long under pytest's own folder.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(prefix="ray") as folder:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on every system, this means loopback only
        from ray._private.node import Node
        from ray._private.ray_constants import ENABLE_RAY_CLUSTER
        from ray.cluster_utils import Cluster

        assert not ENABLE_RAY_CLUSTER, "Ray was imported before it could be kept to loopback"
        # That process asks the clouds' metadata addresses where it is, even with usage reports off.
        patch.setattr(Node, "start_api_server", lambda *_, **__: None)
        head = {"num_cpus": 0, "include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
        running = Cluster(initialize_head=True, head_node_args=head, enable_token_auth=False)
        try:
            yield running
        finally:
            running.shutdown()


@contextmanager
def nodes(cluster, count, **resources):
    added = [cluster.add_node(**resources) for _ in range(count)]
    try:
        yield added
    finally:
        for node in cluster.worker_nodes.copy():
            cluster.remove_node(node)


def tuner_processes(node):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    return [process for process in raylet.children(recursive=True) if is_tuner(process)]


def tune_three(tuner, path):
    problems = [Problem(m=32, n=n, k=32, dtype="f32") for n in (1, 2, 3)]
    with Database(path) as store:
        run = Run(store, [tuner], demands(*problems), Effort(QUICK))
        run.execute()
    assert [solved.result.problem for solved in run.solved if solved.how == "tuned"] == problems


def test_tuners_stay_warm_and_their_work_outlives_a_node_and_then_an_actor(cluster, caplog, capsys, tmp_path):
    from gemmtune.worker.ray_tuners import ray_tuners

    with nodes(cluster, 2, num_cpus=1) as (lost, kept):
        with ray_tuners(cluster.address, "cpu") as (tuner, _):
            [doomed], [warm] = tuner_processes(lost), tuner_processes(kept)

            cluster.remove_node(lost, allow_graceful=False)
            eventually(lambda: is_gone(doomed))
            tune_three(tuner, tmp_path / "first.db")
            assert caplog.text.count("a Ray worker was lost") == 1
            assert tuner_processes(kept) == [warm]

            warm.parent().kill()
            eventually(lambda: is_gone(warm))
            tune_three(tuner, tmp_path / "second.db")
            [restarted] = tuner_processes(kept)
        eventually(lambda: is_gone(restarted))
    assert capsys.readouterr().out == ""


def test_the_command_tunes_on_the_clusters_gpus(cluster, rig, monkeypatch):
    rig.use(monkeypatch, **GFX1100)
    with nodes(cluster, 1, num_cpus=0, num_gpus=1):
        monkeypatch.delenv("ROCM_PATH")  # the machine that runs the command has no GPU
        tuned = run_gemmtune(
            "tune", "256x16x256", "256x32x256", "--ray", cluster.address, "--budget", "0.1", "--json"
        )
    assert [result["target"]["backend"] for result in tuned.objects] == ["hipblaslt"] * 2


@pytest.mark.parametrize(
    ("visible", "num_gpus", "used"),
    [
        # With no GPU driver, Ray reads CUDA's variable. Its ids are "3" and "1" here, and "0" to "2" below.
        ({"HIP_VISIBLE_DEVICES": "3,1", "CUDA_VISIBLE_DEVICES": "3,1"}, 2, {1, 3}),
        ({"HIP_VISIBLE_DEVICES": "1,2"}, 3, {1, 2}),
    ],
    ids=["ids from the list", "ids by position, and one too many"],
)
def test_actors_that_see_several_gpus_each_use_their_own(
    cluster, rig, monkeypatch, tmp_path, caplog, visible, num_gpus, used
):
    from gemmtune.worker.ray_tuners import ray_tuners

    for vendor in ("HIP", "ROCR", "CUDA"):  # as in vLLM's images
        monkeypatch.setenv(f"RAY_EXPERIMENTAL_NOSET_{vendor}_VISIBLE_DEVICES", "1")
    rig.use(monkeypatch, devices=4, log=tmp_path / "launches", **GFX1100, **visible)
    with nodes(cluster, 1, num_cpus=0, num_gpus=num_gpus), ray_tuners(cluster.address, "auto") as tuners:
        for tuner in tuners:  # each takes the actor that has been idle longest
            tuner.tune(Problem(m=64, n=16, k=64, dtype="f16"), QUICK, Guidance())
    assert {launch.device for launch in read_launches(tmp_path / "launches")} == used
    assert len(tuners) == len(used)
    assert ("Ray counts more GPUs" in caplog.text) == (num_gpus > len(used))


def test_an_address_where_nothing_listens_is_refused_at_once(cli):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert (
            f"no Ray cluster answers at {address}" in cli("tune", "8x8x8", "--ray", address, status=1).stderr
        )
