"""Made-up results and users' files, and an export that needs no database."""

from types import SimpleNamespace

from gemmtune.formats.exports import ExportOptions, UsersFile, export_rows
from gemmtune.model import Choice, Solution, StoredResult, Target
from tests.factories import LAYER, MI300X, make_result

MIB = 1 << 20


def rocm_validators(version="2.9.1", target=MI300X):
    return (
        f"Validator,PT_VERSION,{version}\n"
        "Validator,HIP_VERSION,702\n"
        f"Validator,HIPBLASLT_VERSION,{target.version}-{target.revision}\n"
        f"Validator,GCN_ARCH_NAME,{target.arch}\n"
        "Validator,ROCBLAS_VERSION,5.2.0.abc123\n"
    )


def amd_target(**changes):
    return Target(**{**dict(MI300X), "id": "", **changes})


def solution(index=7, workspace_bytes=0, name="Cijk_made_up"):
    return Solution(index=index, name=name, workspace_bytes=workspace_bytes)


def won(problem=LAYER, index=7, *, calls=0, target=MI300X, **changes):
    result = make_result(problem, target, **{"solution": solution(index), **changes})
    return StoredResult(**dict(result), calls=calls)


def fallback(pick, limit_bytes=MIB, time_us=45.0, default_time_us=60.0, is_default=False):
    times = {"time_us": time_us, "default_time_us": default_time_us}
    return Choice(workspace_limit_bytes=limit_bytes, solution=pick, is_default=is_default, **times)


def exported(name, *results, merge=None, like=(), withdrawn=(), **options):
    """`merge` is a file's text, and `like` a list of texts."""
    stored = SimpleNamespace(
        current=lambda *_, **__: (result.brief() for result in results),
        get={result.id: result for result in results}.get,
        withdrawn=lambda _: list(withdrawn),
    )
    files = {
        "merge": None if merge is None else UsersFile("theirs", merge),
        "like": [UsersFile("example", text) for text in like],
    }
    target = [*results, *withdrawn][0].target
    return export_rows(SimpleNamespace(results=stored), name, target, ExportOptions(**files, **options))


def reasons(export):
    return [omission.reason for omission in export.left_out]
