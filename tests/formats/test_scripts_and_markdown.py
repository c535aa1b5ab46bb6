"""Bench commands as people keep them: in scripts, in Markdown, and above the tables that they printed."""

import pytest

from tests.formats.samples import LAYER, TUNED, counts, problems, read, refusal

FLAGS = "-m 96 -n 8 -k 64 --transA T -r bf16_r"
GEMM = "-f gemm -m 96 -n 8 -k 64"
ROCBLAS_TABLE = (
    "transA,transB,M,N,K,alpha,lda,beta,ldb,ldc,rocblas-Gflops,us",
    "N,N,96,8,64,1,96,1,64,96, 9.5, 1",
)


@pytest.mark.parametrize(
    "text",
    [
        f"Slow: `./hipblaslt-bench {FLAGS}`, but not with -m 4.",
        f"| up | `hipblaslt-bench {FLAGS}` | 9 us |",
        f"1. **hipblaslt-bench {FLAGS}**",
        f"Run hipblaslt-bench {FLAGS}. Then try -n 16.",
        f"*hipblaslt-bench {FLAGS}* is slow",
        f"hipblaslt-bench {FLAGS}: 9 us",
        f"[hipblaslt-bench {FLAGS}](notes.md)",
        "hipblaslt-bench -m 96 \u2013n 8 -k 64 \u2014transA T -r bf16_r",
        f"Run <code>hipblaslt-bench {FLAGS}</code>",
        f"```hipblaslt-bench {FLAGS}```",
        "Run `hipblaslt-bench -m 96\n-n 8 -k 64\n--transA T -r bf16_r` twice, with -n 4.",
        "> hipblaslt-bench -m 96 \\\n> -n 8 -k 64 --transA T -r bf16_r",
        "hipblaslt-bench.exe -m 96 ^\n  -n 8 -k 64 --transA T -r bf16_r",
        f"```bash\nN=8\nhipblaslt-bench {FLAGS} -n $N\n```",
    ],
)
def test_a_command_ends_where_its_markup_does(text):
    assert counts(read(text)) == {LAYER: 1}


def test_two_quoted_commands_on_a_line_both_count():
    assert counts(read(f"`hipblaslt-bench {FLAGS}` or `hipblaslt-bench {FLAGS}`")) == {LAYER: 2}


@pytest.mark.parametrize(
    "script",
    [
        f"tool=/opt/rocm/bin/hipblaslt-bench\n${{tool}} {FLAGS}",
        f'export B="$ROCM/bin/hipblaslt-bench"  # the new one\nHIP_VISIBLE_DEVICES=1 "$B" {FLAGS} | tee out',
        f"B=$(which hipblaslt-bench)\n$B {FLAGS}",
        f"B=${{B:-./hipblaslt-bench}}\n$B {FLAGS}",
        f"B := ./hipblaslt-bench\nall:\n\t$(B) {FLAGS}",
        'B="./hipblaslt-bench -r bf16_r --transA T"\n$B -m 96 \\\n  -n 8 -k 64',
        f"#!/bin/sh\n$HIPBLASLT_BENCH {FLAGS}",
        f"$BENCH {FLAGS}",
        f"$ export B=./hipblaslt-bench\n$ $B {FLAGS}",
        f"B=hipblaslt-bench\nout=$($B {FLAGS} | tail -1)",
        f'B=hipblaslt-bench\necho "Running $B {FLAGS}"\n$B {FLAGS}',
        'A="-r bf16_r"\nA+=" --transA T"\nhipblaslt-bench -m 96 -n 8 -k 64 $A',
        'A=(-r bf16_r  # the type\n -m 96 -n 8\n)\nA+=(-k 64 --transA T)\nhipblaslt-bench "${A[@]}"',
        '#!/bin/sh\nB="hipblaslt-bench -m 96 -r bf16_r"\n$B -n 8 -k 64 --transA T',
        '#!/bin/bash\nM=4\nM=96 N=8; K=64\nhipblaslt-bench -m $M -n ${N} -k "$K" --transA T -r ${T:-bf16_r}',
        '#!/bin/bash\nA=(-r bf16_r)\nA="${A[@]} \\\n --transA T"\nhipblaslt-bench -m 96 -n 8 -k 64 $A',
        f'#!/bin/bash\ncmd="hipblaslt-bench {FLAGS}"\necho $cmd\neval $cmd',
        f'#!/bin/bash\nB=hipblaslt-bench\ncmd="$B {FLAGS}"\necho "$cmd"\n$cmd',
    ],
)
def test_a_scripts_variables_are_put_in(script):
    assert counts(read(script)) == {LAYER: 1}


def test_each_program_keeps_its_own_defaults_behind_a_variable():
    script = ("b=rocblas-bench", f"$b {GEMM}", "b=hipblaslt-bench", "$b -m 96 -n 8 -k 64")
    assert problems(*script) == ["f32 NN 96x8x64", "f16 NN 96x8x64"]


@pytest.mark.parametrize("values", ["8 16 24", "{8..24..8}", "{8,16,24}", "$(seq 8 8 24)", '"${ALL[@]}"'])
def test_loops_multiply_out(values):
    script = f"""#!/bin/bash
        ALL=(8 16 24)
        for type in s d; do
          for n in {values}
          do
            ld=$n
            rocblas-bench -f gemm -r $type -m 4 -n $n -k 2 --transposeB T --ldb $ld
          done
        done"""
    assert counts(read(script)) == {f"{kind} NT 4x{n}x2": 1 for kind in ("f32", "f64") for n in (8, 16, 24)}


@pytest.mark.parametrize("values", ['"-m 1 -n 2" "-m 3 -n 4"', '"${ALL[@]}"'])
def test_quotes_keep_a_loops_value_whole(values):
    script = ('ALL=("-m 1 -n 2" "-m 3 -n 4")', f"for s in {values}; do hipblaslt-bench $s -k 5; done")
    assert problems("#!/bin/bash", *script) == ["f16 NN 1x2x5", "f16 NN 3x4x5"]


def test_flags_may_be_added_to_a_stored_command():
    script = ("#!/bin/sh", 'cmd="hipblaslt-bench -m 1 -n 2 -k 3"', "$cmd > log", "$cmd --transA T")
    assert counts(read(*script)) == {"f16 NN 1x2x3": 1, "f16 TN 1x2x3": 1}


def test_rows_and_logged_calls_after_a_script_are_not_taken_for_shell():
    lines = (
        "```sh",
        "```",
        "case,m,n,k",
        "beta=1,1,2,3",
        f"rank=0 {TUNED}",
        f"      5 $X/hipblaslt-bench {FLAGS}",
    )
    assert counts(read(*lines)) == {"bf16 NN 1x2x3": 1, LAYER: 6}


def test_variables_cannot_blow_a_script_up():
    workload = read("1x1x1", "#!/bin/sh", "A=" + "x" * 16_000, *(f"B=$A.{i}" for i in range(1500)))
    assert "more than 20,000 commands" in workload.skipped[0].why


def test_a_loop_may_be_on_one_line():
    assert problems("for m in 1 2; do hipblaslt-bench -m $m; done") == [
        "f16 NN 1x128x128",
        "f16 NN 2x128x128",
    ]


@pytest.mark.parametrize(
    ("lines", "why"),
    [
        (["#!/bin/sh", "M=4", "M=$((M * 2))", "hipblaslt-bench -m $M"], "is not a whole number"),
        (["#!/bin/sh", "M=$1", "hipblaslt-bench -m $M"], "'$1' is not a whole number"),
        (["#!/bin/sh", "M=4", "while read -r M N; do", "hipblaslt-bench -m $M"], "is not a whole number"),
        (["#!/bin/sh", "M=4", "((M *= 2))", "hipblaslt-bench -m $M"], "is not a whole number"),
        (['hipblaslt-bench -r bf16_r "$@"'], "no sizes, and a variable"),
        (["hipblaslt-bench -r bf16_r -v $SIZES"], "no sizes, and a variable"),
        (["hipblaslt-bench -m 96 $MORE"], "'$MORE' is not set in this file"),
        (["$RUN -m 96 -n 8 -k 64"], "$RUN is not set in this file"),
        (["for m in {1..999999999}; do hipblaslt-bench -m $m; done"], "more than 20,000 commands"),
        (["#!/bin/sh", "A=" + "x" * 16_000, "A=$A$A$A"], "variables are too long"),
        (["`hipblaslt-bench -m 96 --a_type bf16_r ... --transA T`"], "abridged"),
        (["Pass `hipblaslt-bench --solution_index 7`"], "no sizes"),
    ],
)
def test_what_a_file_leaves_open_is_not_filled_with_defaults(lines, why):
    assert why in refusal(*lines)


def test_unknown_flags_after_the_sizes_are_pointed_out():
    assert "'$EXTRA' is not set" in read(f"hipblaslt-bench {FLAGS} $EXTRA").notes[0]


def test_a_programs_output_sets_no_variables():
    assert read("M=4", "hipblaslt-bench -m $M", "1x1x1").skipped_lines("not understood") == 2


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        (f"$ rocblas-bench {GEMM} --beta 1 -r f64_r", "f64 NN 96x8x64 beta,in_place"),
        (f"rocblas-bench {GEMM} --beta 1", "f32 NN 96x8x64 beta,in_place"),
        ("rocblas-bench -f gemm_ex -m 96 -n 8 -k 64 --beta 1 -r h", "f16 NN 96x8x64 beta"),
    ],
)
def test_a_table_without_types_is_the_command_above_it(command, problem):
    assert counts(read(command, "Query device success: there are 1 devices", *ROCBLAS_TABLE)) == {problem: 1}


def test_a_table_belongs_to_a_command_at_roots_prompt():
    assert problems(f"# rocblas-bench {GEMM} -r d", *ROCBLAS_TABLE) == ["f64 NN 96x8x64 beta,in_place"]


def test_a_table_belongs_to_a_command_that_names_no_sizes():
    assert read("rocblas-bench -f gemm -r d", *ROCBLAS_TABLE).demands[1].problem.a_type == "f64"


def test_a_table_under_several_kinds_of_command_is_pointed_out():
    first, second = (f"rocblas-bench {GEMM} -r {kind}" for kind in "dh")
    assert "several commands" in read(first, second, *ROCBLAS_TABLE).notes[0]
    assert "several commands" not in str(read(first, first, *ROCBLAS_TABLE, second, *ROCBLAS_TABLE).notes)


def test_each_table_has_the_types_of_its_own_command():
    sweep = [line for kind in "dh" for line in (f"rocblas-bench -f gemm -r {kind} -m $M", *ROCBLAS_TABLE)]
    assert list(counts(read(*sweep))) == [f"{kind} NN 96x8x64 beta,in_place" for kind in ("f64", "f16")]


@pytest.mark.parametrize("flags", ["-f gemm -r z", "-f syrkx -r s"])
def test_the_table_of_a_command_that_is_not_supported_is_not_either(flags):
    workload = read("1x1x1", f"rocblas-bench {flags} -m 96 -n 8 -k 64", *ROCBLAS_TABLE)
    assert (len(workload.demands), workload.skipped_lines("not supported")) == (1, 2)


def test_a_command_that_names_a_file_lends_its_table_no_types():
    workload = read("rocblas-bench -f gemm -r d -m 1", "rocblas-bench -r s --yaml all.yaml", *ROCBLAS_TABLE)
    assert workload.demands[-1].problem.a_type == "bf16"
    assert "bf16 is assumed" in workload.notes[0]


def test_an_older_hipblaslt_table_has_only_the_outputs_type():
    table = (
        "[0]transA,transB,m,n,k,d_type,compute_type,hipblaslt-Gflops,us",
        "T,N,96,8,64,f16_r,f32_r, 9.5, 1",
    )
    assert problems(*table) == ["f16 TN 96x8x64"]
    command = "hipblaslt-bench -m 96 -n 8 -k 64 --transA T --a_type f8_r --b_type f8_r"
    assert counts(read(command, *table)) == {"f8e4m3,f8e4m3,f16,f16 TN 96x8x64 scales=none,none": 1}
