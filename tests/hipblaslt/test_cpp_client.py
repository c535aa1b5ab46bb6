"""`examples/client.cpp`, built with each hipBLASLt's own headers, asking a real service."""

import json
import socket
import subprocess
import threading
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from gemmtune.cache import Database
from gemmtune.client.api import Api
from gemmtune.model import Choice, Problem, Result, Solution, Target
from gemmtune.tuner.devices import Device, open_library
from tests.hipblaslt.common import WORKSPACE, candidates
from tests.support import lacking
from tests.support.rig import GFX1100, Launch, Rig, read_launches, read_trace

SOURCE = Path(__file__).parents[2] / "examples/client.cpp"
M, N, K = 96, 40, 1024
PROBLEM = Problem(m=M, n=N, k=K, dtype="bf16", trans_a="T")
TIMING = {"is_default": False, "time_us": 10, "default_time_us": 20}

with_each_build = pytest.mark.parametrize("build", ["older", "newer"], indirect=True)


class Kernel(NamedTuple):
    solution: Solution
    launches: list[Launch]  # what the rig records when gemmtune's own backend runs it


class Survey(NamedTuple):
    target: Target
    default: Kernel
    plain: Kernel  # needs no workspace
    split_k: Kernel  # needs some
    for_f16: Solution


class Build(NamedTuple):
    rig: Rig
    program: Path
    survey: Survey


class Run(NamedTuple):
    said: str
    launches: list[Launch]


def take_survey(log):
    """Runs on the rig. The three kernels differ in their launches, so a log shows which one ran."""
    library = open_library(Device("hip"))
    plan = library.plan(PROBLEM)
    a, b, d, workspace = (
        library.runtime.allocate(size) for size in (2 * K * M, 2 * K * N, 2 * M * N, WORKSPACE)
    )

    def launched(solution):
        earlier = len(read_launches(log))
        plan.rebuild(solution, WORKSPACE).launch(a, b, d, d, workspace, WORKSPACE, 0)
        return Kernel(solution, read_launches(log)[earlier:])

    default = launched(plan.default(WORKSPACE).solution)
    others = [kernel for kernel in map(launched, candidates(plan)) if kernel.launches != default.launches]
    plain = next(kernel for kernel in others if not kernel.solution.workspace_bytes)
    split_k = next(kernel for kernel in others if kernel.solution.workspace_bytes)
    f16 = library.plan(Problem(m=M, n=N, k=K, dtype="f16", trans_a="T"))
    return Survey(library.target, default, plain, split_k, f16.default(0).solution)


def compile_example(rig, program):
    """The command in the example's head comment, with the rig in the place of ROCm."""
    line = next(line for line in SOURCE.read_text().splitlines() if line.startswith("//   g++ "))
    root = rig.path.resolve()
    on_the_rig = {
        "-I/opt/rocm/include": ["-idirafter", root / "sys/usr/include"],
        "-L/opt/rocm/lib": [f"-L{root}/lib"],
        "-Wl,-rpath,/opt/rocm/lib": [f"-Wl,-rpath,{root}/lib"],
        "-lhipblaslt": ["-lhipblaslt", "-l:libhipblaslt.so.1"],
        "client.cpp": [SOURCE],
        "client": [program],
    }
    command = [part for word in line.split()[1:] for part in on_the_rig.get(word, [word])]
    subprocess.run([*command, "-Wall", "-Wextra", "-Werror"], check=True)


@pytest.fixture(scope="module")
def builds(rig, newer_rig, tmp_path_factory):
    for header, package in (
        ("curl/curl.h", "libcurl4-openssl-dev"),
        ("nlohmann/json.hpp", "nlohmann-json3-dev"),
    ):
        probe = f"#if !__has_include(<{header}>)\n#error\n#endif\n"
        if subprocess.run(
            ["g++", "-E", "-xc++", "-"], input=probe, text=True, capture_output=True
        ).returncode:
            lacking("rig", f"the C++ example needs <{header}>: install {package}")

    def prepare(rig):
        folder = tmp_path_factory.mktemp("cpp-client")
        compile_example(rig, folder / "client")
        log = folder / "launches.tsv"
        return Build(rig, folder / "client", rig.call(take_survey, log, log=log, **GFX1100))

    return {"older": prepare(rig), "newer": prepare(newer_rig)}


@pytest.fixture
def build(builds, request):
    return builds[getattr(request, "param", "older")]


@pytest.fixture
def other_build(builds, build):
    return next(each for each in builds.values() if each is not build)


@pytest.fixture(scope="module")
def api(server):
    with Api(server.url) as opened:
        yield opened


def expected_checksum():
    """The example's inputs, multiplied. The products are small whole numbers, which bf16 holds exactly."""
    a = (np.arange(M * K) % 7 - 3).reshape(M, K)
    b = (np.arange(N * K) % 11 - 5).reshape(N, K)
    return int((b @ a.T).ravel() @ np.arange(1, M * N + 1))


def changed(target, **changes):
    return Target(**{**target.model_dump(exclude={"id"}), **changes})


@dataclass(frozen=True)
class Machine:
    """A build on a GPU with a name of its own, so that each test has its own target in the shared service."""

    build: Build
    target: Target
    api: Api
    log: Path

    def result(self, solution, **changes):
        usual = {"problem": PROBLEM, "target": self.target, "verified": True, **TIMING}
        return Result(solution=solution, **{**usual, **changes})

    def store(self, solution, **changes):
        result = self.result(solution, **changes)
        self.api.targets.add(result.target)
        self.api.results.add(result)

    def run(self, *target_id, **settings):
        """Whichever kernel the example runs, it must succeed and give the right numbers."""
        usual = {
            "GEMMTUNE_SERVER": self.api.location,
            "GEMMTUNE_TIMEOUT_S": 30,
            "name": self.target.device_name,
        }
        env = self.build.rig.env(**{**GFX1100, **usual, "log": self.log, **settings})
        self.log.write_text("")
        command = [self.build.program, *map(str, (M, N, K)), *target_id]
        done = subprocess.run(
            command, env={**env, "no_proxy": "*"}, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, done.stderr
        said, checksum = done.stdout.splitlines()
        assert float(checksum.removeprefix("checksum: ")) == expected_checksum()
        return Run(said, read_launches(self.log))

    def assert_runs(self, kernel, *target_id, **settings):
        said = f"ran the tuned solution: index {kernel.solution.index}"
        assert self.run(*target_id, **settings) == (said, kernel.launches)

    def assert_falls_back(self, why, *target_id, **settings):
        run = self.run(*target_id, **settings)
        assert run.launches == self.build.survey.default.launches
        assert run.said.startswith("ran the default: ")
        assert why in run.said


@pytest.fixture
def machine(build, api, tmp_path):
    target = changed(build.survey.target, device_name=f"GPU {uuid.uuid4().hex}")
    return Machine(build, target, api, tmp_path / "launches.tsv")


@pytest.fixture
def plain(build):
    return build.survey.plain


@pytest.fixture
def answering():
    """Starts a server that gives every request the same answer, and returns its URL."""

    def start(body, status=200):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body.encode())

        server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    with ExitStack() as stack:
        yield start


def hit(result, **solution):
    """An answer as the service gives it, with fields of the solution replaced."""
    fields = result.model_dump(mode="json")
    return json.dumps({"status": "hit", "result": {**fields, "solution": {**fields["solution"], **solution}}})


@with_each_build
@pytest.mark.parametrize("kind", ["plain", "split_k"])
def test_it_finds_its_own_builds_solution_and_launches_it(machine, build, other_build, kind):
    kernel, other = getattr(build.survey, kind), other_build.survey
    machine.store(kernel.solution)
    machine.store(other.plain.solution, target=changed(other.target, device_name=machine.target.device_name))
    machine.assert_runs(kernel)


@with_each_build
def test_it_refuses_the_other_builds_solution_when_given_that_builds_id(machine, other_build):
    other = changed(other_build.survey.target, device_name=machine.target.device_name)
    machine.store(other_build.survey.plain.solution, target=other)
    machine.assert_falls_back(
        f'tuned with version "{other.version}", not "{machine.target.version}"', other.id
    )


@with_each_build
@pytest.mark.parametrize("kind", ["plain", "split_k"])
def test_it_refuses_the_other_builds_solution_that_is_stored_as_its_own(machine, other_build, kind):
    foreign = getattr(other_build.survey, kind).solution
    machine.store(foreign)
    machine.assert_falls_back(f"index {foreign.index} is another solution in this build")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("backend", "cublaslt"),
        ("revision", "abc123"),
        ("arch", "gfx1101"),
        ("device_name", "Other"),
        ("compute_units", 96),
    ],
)
def test_it_refuses_a_solution_that_it_could_run_if_the_target_differs(
    machine, plain, answering, field, value
):
    answer = hit(machine.result(plain.solution, target=changed(machine.target, **{field: value})))
    machine.assert_falls_back(f"it was tuned with {field} ", "t1-", GEMMTUNE_SERVER=answering(answer))


@with_each_build
@pytest.mark.parametrize("index", [-1, 2**31 - 1])
def test_it_refuses_an_index_that_its_library_lacks(machine, plain, index):
    machine.store(plain.solution.model_copy(update={"index": index}))
    machine.assert_falls_back(f"index {index} does not exist")


def test_it_refuses_a_solution_without_a_name(machine, plain):
    machine.store(Solution(index=plain.solution.index))
    machine.assert_falls_back("is another solution")


@with_each_build
def test_it_refuses_its_own_builds_solution_for_other_types(machine, build):
    machine.store(build.survey.for_f16)
    machine.assert_falls_back("does not support this problem")


def test_it_refuses_a_solution_that_needs_more_workspace_than_was_stored(machine, build):
    machine.store(build.survey.split_k.solution.model_copy(update={"workspace_bytes": 16}))
    machine.assert_falls_back("does not support this problem with 16 bytes of workspace")


def test_it_is_given_the_solution_that_fits_its_workspace(machine, build, plain):
    greedy = build.survey.split_k.solution.model_copy(update={"workspace_bytes": WORKSPACE + 1})
    fitting = Choice(workspace_limit_bytes=0, solution=plain.solution, **TIMING)
    machine.store(greedy, alternatives=[fitting])
    machine.assert_runs(plain)


def test_it_refuses_an_answer_that_needs_more_workspace_than_it_has(machine, plain, answering):
    answer = hit(machine.result(plain.solution), workspace_bytes=WORKSPACE + 1)
    machine.assert_falls_back("which is too much", "t1-", GEMMTUNE_SERVER=answering(answer))


def test_a_stream_k_kernel_gets_only_the_workspace_that_it_was_tuned_with(machine, plain):
    stream_k = f"4096@{plain.solution.name}"
    machine.store(plain.solution.model_copy(update={"workspace_bytes": 4096}))
    machine.assert_runs(plain, stream_k=stream_k)

    without = changed(machine.target, build_digest="tuned without workspace")
    machine.store(plain.solution, target=without)
    (launch,), (roomy,) = machine.run(without.id, stream_k=stream_k).launches, plain.launches
    assert (launch.kernel, launch.virtual_ns) == (roomy.kernel, pytest.approx(1.4 * roomy.virtual_ns, abs=1))


def test_it_refuses_a_result_that_was_never_checked(machine, plain, answering):
    answer = hit(machine.result(plain.solution, verified=False))
    machine.assert_falls_back("never checked", "t1-", GEMMTUNE_SERVER=answering(answer))


@with_each_build
def test_it_runs_the_default_when_the_launch_fails(machine, plain):
    machine.store(plain.solution)
    machine.assert_falls_back("hipblasLtMatmul failed", faults=f"launch_fails@{plain.solution.name}")


def test_it_waits_for_its_new_handle_before_it_launches(machine, tmp_path):
    machine.run(trace=tmp_path / "trace")
    calls = read_trace(tmp_path / "trace")
    assert calls.index(("synchronize", 0)) < [call for call, _ in calls].index("launch")


def test_a_miss_is_queued_for_its_target(machine, api):
    api.targets.add(machine.target)
    machine.assert_falls_back("/v1/solve answered 202: no live worker")
    (job,) = api.jobs.page(target_id=machine.target.id).items
    assert [item.problem for item in api.jobs.items(job.id)] == [PROBLEM]


def test_it_runs_the_default_when_the_service_does_not_know_the_given_id(machine):
    machine.assert_falls_back("/v1/solve answered 404", machine.target.id)


def test_it_describes_itself_with_the_librarys_revision(machine, plain, tmp_path):
    # Debian's builds report none.
    source = 'int hipblasLtGetGitRevision(void* lt, char* to) { __builtin_strcpy(to, "abc123"); return 0; }'
    shim = tmp_path / "revision.so"
    subprocess.run(["g++", "-xc", "-shared", "-fPIC", "-o", shim, "-"], input=source, text=True, check=True)
    machine.store(plain.solution, target=changed(machine.target, revision="abc123"))
    machine.assert_runs(plain, LD_PRELOAD=shim)


def test_an_unknown_target_is_not_added_to_the_service(machine, api):
    machine.assert_falls_back("/v1/targets/match answered 404")
    assert machine.target.device_name not in [target.device_name for target in api.targets.all()]


def test_a_gpu_without_a_name_matches_no_target(machine, plain):
    machine.store(plain.solution)
    machine.assert_falls_back("/v1/targets/match answered 404", name="")


def test_two_builds_with_one_description_need_an_id(machine, build, plain):
    twin = changed(machine.target, build_digest="another build")
    machine.store(plain.solution)
    machine.store(build.survey.split_k.solution, target=twin)
    machine.assert_falls_back("/v1/targets/match answered 422")
    assert machine.target.id in machine.run().said
    machine.assert_runs(plain, machine.target.id)


def test_it_sends_its_token(machine, plain, server):
    machine.store(plain.solution)
    with Database(server.db) as database:
        _, secret = database.tokens.create(machine.target.id, "read")
    machine.assert_runs(plain, GEMMTUNE_TOKEN=secret)
    machine.assert_falls_back("answered 401", GEMMTUNE_TOKEN="wrong")


def test_the_url_may_end_in_a_slash(machine, plain, server):
    machine.store(plain.solution)
    machine.assert_runs(plain, GEMMTUNE_SERVER=f"{server.url}/")


def test_it_runs_the_default_without_a_url(machine):
    machine.assert_falls_back("GEMMTUNE_SERVER is not set", GEMMTUNE_SERVER="")


def test_it_runs_the_default_when_the_service_is_down_or_silent(machine):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        machine.assert_falls_back("connect to server", GEMMTUNE_SERVER=url)
        silent.listen()
        machine.assert_falls_back("Timeout", GEMMTUNE_SERVER=url, GEMMTUNE_TIMEOUT_S=0.1)


@pytest.mark.parametrize(
    ("status", "body", "why"),
    [
        pytest.param(502, "<html>Bad Gateway</html>", "answered 502, but not with a JSON object", id="html"),
        pytest.param(
            200, '{"status": "hit", "res', "answered 200, but not with a JSON object", id="cut short"
        ),
        pytest.param(200, '{"status": "hit"}', "key 'result' not found", id="no result"),
        pytest.param(500, "{}", "answered 500: no reason given", id="no detail"),
        pytest.param(200, " " * 2**20 + "{}", "is too long", id="too long"),
    ],
)
def test_it_runs_the_default_after_a_junk_answer(machine, answering, status, body, why):
    machine.assert_falls_back(why, "t1-", GEMMTUNE_SERVER=answering(body, status))


def test_it_runs_the_default_when_a_field_has_the_wrong_type(machine, plain, answering):
    answer = hit(machine.result(plain.solution), index=None)
    machine.assert_falls_back("must be number", "t1-", GEMMTUNE_SERVER=answering(answer))


@pytest.mark.parametrize("sizes", ["96 40", "96 0 8", "96 -1 8", "96 4x 8", "96 40 99999999999"])
def test_bad_arguments_are_refused(build, sizes):
    done = subprocess.run(
        [build.program, *sizes.split()], env=build.rig.env(), capture_output=True, text=True
    )
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(("usage: ", "a size must be "))
