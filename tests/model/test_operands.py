from gemmtune.model import Problem
from gemmtune.model.operands import operands_of, vectors_of


def test_a_plain_product_reads_two_matrices_and_writes_one():
    operands = operands_of(Problem(m=3, n=4, k=5, dtype="f16", lda=8))
    assert {name: spec.size_bytes for name, spec in operands.items()} == {"a": 70, "b": 40, "d": 24}
    assert [name for name, spec in operands.items() if spec.is_written] == ["d"]


def test_vectors_have_their_own_types_and_are_never_pointer_arrays():
    options = {"beta": 1, "epilogue": "bias", "scale_b": "row", "batch": 2, "batch_mode": "pointer_array"}
    problem = Problem(m=3, n=5, k=7, dtype="fp8", **options)
    sizes = {name: spec.size_bytes for name, spec in operands_of(problem).items()}
    assert sizes == {"a": 16, "b": 16, "c": 16, "d": 16, "bias": 6, "scale_a": 4, "scale_b": 20}
    assert vectors_of(problem) == ["bias", "scale_a", "scale_b"]
