"""What the real hipBLASLt writes for a call must read as the command that made the call."""

import pytest

from gemmtune.formats.readers import read_workload
from tests.formats.samples import counts, problems, read
from tests.support.rig import GFX1201

TRACE, BENCH, PROFILE = 2, 32, 64
CASES = [
    (
        "-m 64 -n 32 -k 128 --lda 72 --batch_count 3 --bias_vector --bias_type f32_r --activation_type gelu",
        {},
    ),
    ("-m 64 -n 32 -k 128 -r i8_r --c_type i32_r --d_type i32_r --compute_type i32_r", {}),
    ("-m 64 -n 32 -k 128 --transA T -r bf16_r --a_type f8_r --b_type f8_r --scaleA 2 --scaleB 2", GFX1201),
]


@pytest.mark.parametrize(("arguments", "gpu"), CASES)
def test_a_log_in_all_three_forms_gives_the_commands_problem_once(rig, tmp_path, arguments, gpu):
    log = tmp_path / "log"
    logging = {"HIPBLASLT_LOG_MASK": TRACE | BENCH | PROFILE, "HIPBLASLT_LOG_FILE": log}
    printed = rig.bench(f"{arguments} -i 2 -j 0", **gpu, **logging)
    (expected,) = problems(f"hipblaslt-bench {arguments}")
    workload = read_workload(log)
    assert set(workload.formats) == {"hipBLASLt trace", "hipBLASLt bench lines", "hipBLASLt profile"}
    assert counts(workload) == {expected: log.read_text().count("hipblaslt-bench")}
    assert counts(read(printed)) == {expected: 1}
