"""A layer's problem, in the types that its checkpoint has or that the options ask for."""

from typing import NamedTuple

from gemmtune.formats.readers.fields import Fields, build_problem
from gemmtune.formats.readers.models.layers import Layer
from gemmtune.formats.readers.models.quantization_schemes import INT8, EightBits
from gemmtune.formats.readers.options import ReadOptions
from gemmtune.formats.readers.parsed import Reading
from gemmtune.formats.readers.substitutes import has_other_inputs, with_asked_scales
from gemmtune.model import Problem
from gemmtune.model.coverage import BLOCK_SCALES, GROUPED_INT8
from gemmtune.model.scales import SCALE_BLOCK

_WIDE_TYPES = ("f64", "f32", "tf32", "f16", "bf16")


class TypedLayer(NamedTuple):
    layer: Layer
    problem: Problem | str  # at one row; a text names a kind that cannot be tuned
    is_substitute: bool = False


def forced_dtype(options: ReadOptions) -> str | None:
    """The type of all layers, whatever the checkpoint has."""
    is_for_cpu = options.target and options.target.backend == "cpu"
    return options.default_dtype if options.dtype or is_for_cpu else None


def typed(layer: Layer, stated_dtype: str | None, reading: Reading) -> TypedLayer:
    options, forced = reading.options, forced_dtype(reading.options)
    sizes = {"m": layer.out_features, "n": 1, "k": layer.in_features, "batch": layer.batch}
    fields = {
        name: str(value) for name, value in (sizes | {"groups": layer.groups, "bias": layer.bias}).items()
    }
    fields["trans"] = "NN" if layer.is_transposed and not options.fused else "TN"
    own = _own_types(layer, _model_dtype(stated_dtype, forced, reading))
    types = {"dtype": forced} if forced else own
    if isinstance(types, str):
        return TypedLayer(layer, types)
    problem = with_asked_scales(build_problem(fields | types, reading), options)
    _check_whole_blocks(layer, problem)
    return TypedLayer(layer, problem, isinstance(own, str) or _differs(problem, fields | own, options))


def _model_dtype(stated: str | None, forced: str | None, reading: Reading) -> str:
    """That of plain layers. If the config names none, it may be the forced type, unless that has 8 bits."""
    if stated and stated != "auto":
        return stated
    if forced:
        return forced if forced in _WIDE_TYPES else "bf16"
    return reading.default_dtype()


def _own_types(layer: Layer, model_dtype: str) -> Fields | str:
    """As the checkpoint has them. A text names a kind that cannot be tuned."""
    scheme = layer.scheme
    if not isinstance(scheme, EightBits):
        return scheme or {"dtype": model_dtype}
    if layer.groups and scheme == INT8:
        return GROUPED_INT8
    if layer.batch > 1 and "block" in scheme.scales:
        return BLOCK_SCALES
    types = {"a_type": scheme.weights, "b_type": scheme.inputs, "scales": scheme.scales}
    # An int8 product stays int32 until a later kernel scales it and adds the bias.
    return types | ({"bias": "no"} if scheme == INT8 else {"d_type": model_dtype})


def _differs(problem: Problem, own: Fields, options: ReadOptions) -> bool:
    try:
        # In a Reading of its own, since what is assumed about a type that is not listed needs no note.
        return has_other_inputs(problem, build_problem(own, Reading(options)))
    except ValueError:  # the checkpoint's type is none that a problem can have
        return True


def _check_whole_blocks(layer: Layer, problem: Problem) -> None:
    """A block of scales cannot lie on two GPUs."""
    if problem.has_block_scales and layer.is_input_split and layer.in_features % SCALE_BLOCK:
        advice = "; --ep keeps the experts whole" if layer.groups else ""
        raise ValueError(
            f"--tp leaves each GPU {layer.in_features} input features of {layer.path}, "
            f"which are not whole blocks of {SCALE_BLOCK} for its scales{advice}"
        )
