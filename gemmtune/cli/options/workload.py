"""Reading a workload from the command's arguments, and changing its problems."""

from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from typing import Annotated, Any

from pydantic import ValidationError
from typer import Argument, BadParameter, Option

from gemmtune.cli.output import note
from gemmtune.formats.readers import ReadOptions, Workload, read_workload
from gemmtune.formats.readers.fields import resolve_type
from gemmtune.formats.readers.parsed import Reading
from gemmtune.model import Demand, Target, explain
from gemmtune.model.coverage import UntunableCalls, flops_of
from gemmtune.model.dtypes import is_generic_fp8
from gemmtune.model.schedule import by_importance
from gemmtune.units import counted
from gemmtune.worker.overrides import override_fields, with_fields


def _option(name: str, metavar: str, help: str) -> Any:
    """`--out-dtype`, say, together with its variable GEMMTUNE_OUT_DTYPE."""
    variable = f"GEMMTUNE_{name.upper().replace('-', '_')}"
    return Option(f"--{name}", envvar=variable, metavar=metavar, help=help)


DTypeOption = Annotated[
    str | None,
    _option(
        "dtype",
        "TYPE",
        "The type of shapes, of tables that name none, and of a model. Default: bf16; f32 on the CPU.",
    ),
]
TableOption = Annotated[
    str | None,
    _option("table", "blas|aiter|gradlib", "Whose M and N a table has, where its columns do not show it."),
]
Fp8Option = Annotated[
    str | None,
    _option(
        "fp8",
        "fnuz|ocp",
        "What fp8, f8, bf8 and float8 mean. Default: fnuz on gfx942, otherwise ocp.",
    ),
]


@dataclass(frozen=True)
class InputOptions:
    """The shapes and files. Each other field is the field of `ReadOptions` with the same name."""

    sources: Annotated[
        list[str],
        Argument(
            metavar="SHAPE|FILE",
            help="MxNxK; a log, table or model config, which may be compressed; a model's folder or id; or - "
            "for standard input.",
        ),
    ]
    dtype: DTypeOption = None
    trans: Annotated[
        str | None,
        _option(
            "trans",
            "NN|NT|TN|TT",
            "The transposes of shapes and of tables that name none. Default: NN. A linear layer is TN.",
        ),
    ] = None
    groups: Annotated[
        int | None,
        _option(
            "groups",
            "N",
            "Make shapes and plain lists grouped: this many weights, as of experts, share the N rows.",
        ),
    ] = None
    scales: Annotated[
        str | None,
        _option(
            "scales",
            "MODE",
            "For fp8: none, scalar, row, or block (128x128 for A and 1x128 for B); or A's and B's, as in "
            "block,block.",
        ),
    ] = None
    tokens: Annotated[
        str | None,
        _option(
            "tokens",
            "COUNTS",
            "Take each problem at these N: 1,8,64, or 16-512:16, or graph for the 51 sizes that serving "
            "engines capture. Default for a model: 1.",
        ),
    ] = None
    head_tokens: Annotated[
        str | None,
        _option(
            "head-tokens",
            "N|all",
            "The most tokens for a model's LM head. Default: 512, as engines run it for one token a "
            "sequence; all with --unfused.",
        ),
    ] = None
    # Text, so that it can be a list. Its default stays the number that release 0.1 declares.
    tp: Annotated[str, _option("tp", "GPUS", "A model's tensor-parallel size, or several: 1,2,8.")] = 1  # type: ignore[assignment]
    ep: Annotated[
        int,
        _option(
            "ep", "GPUS", "How many GPUs share a model's routed experts, each whole: a multiple of --tp."
        ),
    ] = 1
    fused: Annotated[
        bool,
        Option(
            "--fused/--unfused",
            envvar="GEMMTUNE_FUSED",
            help="Join a model's Q, K and V, and gate and up, as serving engines do; or not, as in "
            "Transformers.",
        ),
    ] = True
    table: TableOption = None
    fp8: Fp8Option = None

    def for_reading(self, target: Target | None) -> ReadOptions:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        del given["sources"]
        try:
            return ReadOptions.model_validate({**given, "target": target})
        except ValidationError as error:
            field, colon, why = explain(error).partition(":")
            raise BadParameter(f"--{field.replace('_', '-')}{colon}{why}") from None

    def read(self, target: Target | None = None) -> Workload:
        """Says on stderr what was assumed or left out."""
        workload = read_workload(*self.sources, options=self.for_reading(target))
        for line in workload.report():
            note(line)
        return workload


@dataclass(frozen=True)
class ProblemOptions:
    """What to set in every problem that was read."""

    batch: Annotated[int | None, _option("batch", "N", "The size of a strided batch.")] = None
    epilogue: Annotated[
        str | None, _option("epilogue", "NAME", "none, bias, relu, relu_bias, gelu or gelu_bias.")
    ] = None
    out_dtype: Annotated[str | None, _option("out-dtype", "TYPE", "The type of C and D.")] = None
    tf32: Annotated[bool, _option("tf32", "", "Compute f32 problems in TF32.")] = False
    alpha: Annotated[float | None, _option("alpha", "X", "The factor on the product. Default: 1.")] = None
    beta: Annotated[float | None, _option("beta", "X", "The factor on C. Default: 0.")] = None
    reduction: Annotated[
        str | None,
        _option(
            "reduction",
            "POLICY",
            "Whether kernels with low-precision or atomic split-K sums may win: default (only where the "
            "library's own pick has them), precise (never) or any.",
        ),
    ] = None

    @property
    def fields(self) -> dict[str, object]:
        """By their names in `Problem`. None leaves a field as it was read."""
        return {
            "batch": self.batch,
            "epilogue": _keyword(self.epilogue),
            "d_type": self.out_dtype,
            "compute_type": "tf32" if self.tf32 else None,
            "alpha": self.alpha,
            "beta": self.beta,
            "reduction": _keyword(self.reduction),
        }


@dataclass(frozen=True)
class WorkloadOptions:
    """What `tune` and `jobs submit` are to tune, and `shapes` prints."""

    inputs: InputOptions
    problem: ProblemOptions

    def read(self, target: Target) -> Workload:
        """With the most important problems first."""
        workload = self.read_in_order(target)
        if empty := sum(demand.problem.is_empty for demand in workload.demands):
            note(f"Nothing to tune in {counted(empty, 'empty problem')}.")
        return replace(workload, demands=tuple(by_importance(workload.demands)))

    def read_in_order(self, target: Target | None) -> Workload:
        """With the problem options applied."""
        dtype = self.inputs.dtype or ("f32" if self.problem.tf32 else None)
        workload = replace(self.inputs, dtype=dtype).read(target)
        fields = self.problem.fields
        if (out_dtype := self.problem.out_dtype) and is_generic_fp8(out_dtype):
            fields["d_type"] = resolve_type(out_dtype, None, Reading(self.inputs.for_reading(target)))
        demands = override_fields(workload.demands, fields)
        # --batch multiplies the work, and that must not shrink the share that cannot be tuned.
        growth = Fraction(flops_of(demands), flops_of(workload.demands) or 1) or Fraction(1)
        untunable = (_grown(each, growth) for each in workload.untunable)
        layers = (replace(each, work=_changed(each.work, fields, growth)) for each in workload.layers)
        return replace(workload, demands=tuple(demands), untunable=tuple(untunable), layers=tuple(layers))


def _changed(
    work: Demand | UntunableCalls, fields: dict[str, object], growth: Fraction
) -> Demand | UntunableCalls:
    if isinstance(work, UntunableCalls):
        return _grown(work, growth)
    return Demand(problem=with_fields(work.problem, fields), calls=work.calls)


def _grown(calls: UntunableCalls, growth: Fraction) -> UntunableCalls:
    return replace(calls, flops=calls.flops and round(calls.flops * growth))


def _keyword(typed: str | None) -> str | None:
    return typed and typed.lower().replace("-", "_")
