"""A Hugging Face `config.json` as the problems of one forward pass."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import ValidationError

from gemmtune.formats.readers.errors import Unreadable
from gemmtune.formats.readers.fields import Fields, build_problem
from gemmtune.formats.readers.layers import Layer, Transformer
from gemmtune.formats.readers.model_config import ModelConfig, other_towers
from gemmtune.formats.readers.options import ReadOptions
from gemmtune.formats.readers.parsed import Located, ParsedGemm, Reading, Sizes, UntunableGemm
from gemmtune.formats.readers.quantization import Quantization, quantization_of
from gemmtune.formats.readers.quantization_schemes import INT8, EightBits, Scheme
from gemmtune.formats.readers.substitutes import has_other_inputs, note_other_scales, with_asked_scales
from gemmtune.model import Problem, explain
from gemmtune.model.coverage import GROUPED_INT8
from gemmtune.model.scales import SCALE_BLOCK

FORMAT = "model config"

_WIDE_TYPES = ("f64", "f32", "tf32", "f16", "bf16")


class _Variant(NamedTuple):
    """Those copies of a layer that the checkpoint stores alike."""

    layer: Layer
    copies: int
    problem: Problem | str  # at one row; a text names a kind that cannot be tuned
    is_substitute: bool = False


def read_config(document: dict[str, Any], reading: Reading) -> Iterator[Located]:
    try:
        for gemm in _gemms(document, reading):
            yield "layers", "", gemm
    except ValueError as error:
        sparse = isinstance(error, ValidationError) and any(e["type"] == "missing" for e in error.errors())
        advice = "; if it leaves sizes to the defaults in Transformers, add them" if sparse else ""
        raise Unreadable(f"cannot list this model's layers: {explain(error)}{advice}") from None


def _gemms(document: dict[str, Any], reading: Reading) -> Iterator[ParsedGemm | UntunableGemm]:
    options, config = reading.options, ModelConfig.of(document)
    model = Transformer(config, tp=options.tp, ep=options.ep, fused=options.fused)
    layers = model.layers()
    for tower in other_towers(document):
        reading.note(f"only the language model is listed, not its {tower}")
    if mixers := model.blocks_without_attention:
        reading.note(f"{mixers} of its layers have another mixer in place of attention, which is not listed")
    _note_routing(config, layers, reading)
    quantization = quantization_of(config.quantization, config.expert_dtype)
    variants = [each for layer in layers for each in _variants(layer, config, quantization, reading)]
    _note_types(variants, quantization, reading)
    for tokens in options.tokens or (1,):
        for layer, copies, problem, is_substitute in variants:
            rows = model.rows(layer, tokens)
            if isinstance(problem, str):
                sizes = Sizes(layer.out_features, rows, layer.in_features)
                yield UntunableGemm(problem, copies, "layers", sizes, layer=layer.name)
            else:
                yield ParsedGemm(
                    FORMAT,
                    problem.with_n(rows),
                    copies,
                    "layers",
                    is_substitute=is_substitute,
                    layer=layer.name,
                )


def _note_routing(config: ModelConfig, layers: list[Layer], reading: Reading) -> None:
    ep = reading.options.ep
    if not any(layer.groups for layer in layers):
        if ep > 1:
            reading.note("--ep is not used, as it has no routed experts")
        return
    if not config.experts_per_token:
        reading.note("it does not say how many experts a token takes, so 1 is assumed")
    if ep > 1:
        reading.note(
            "the experts have the rows that one GPU multiplies on average; a program that passes a longer "
            "buffer has another key, so record it with `gemmtune run --record`"
        )


def _is_stored_transposed(layer: Layer, config: ModelConfig) -> bool:
    """Whether Transformers keeps the weight as input by output features."""
    if layer.groups:
        return config.model_type == "gpt_oss"
    return config.model_type == "gpt2" and layer.name != "lm_head"


def _forced_dtype(options: ReadOptions) -> str | None:
    """The type of all layers, whatever the checkpoint has."""
    is_for_cpu = options.target and options.target.backend == "cpu"
    return options.default_dtype if options.dtype or is_for_cpu else None


def _note_types(variants: list[_Variant], quantization: Quantization, reading: Reading) -> None:
    forced = _forced_dtype(reading.options)
    if forced and not reading.options.dtype:
        reading.note("the layers are listed in f32, for the CPU; --dtype sets another type")
    if any(isinstance(each.problem, str) for each in variants):
        reading.note("if an engine converts its weights back, --dtype lists those layers in that type")
    if quantization.changes_layers and any(each.is_substitute for each in variants):
        if forced:
            reading.note(f"it is quantised, so a gain holds only if it runs in {forced} instead")
        else:
            note_other_scales(reading)


def _variants(
    layer: Layer, config: ModelConfig, quantization: Quantization, reading: Reading
) -> Iterator[_Variant]:
    options, forced = reading.options, _forced_dtype(reading.options)
    dtype = _model_dtype(config, forced, reading)
    values = {"m": layer.out_features, "n": 1, "k": layer.in_features, "groups": layer.groups}
    fields = {name: str(value) for name, value in (values | {"bias": layer.bias}).items()}
    fields["trans"] = "NN" if not options.fused and _is_stored_transposed(layer, config) else "TN"
    for count, scheme in quantization.schemes(layer, config.layers or 1):
        own = _own_types(layer, scheme, dtype)
        types = {"dtype": forced} if forced else own
        if isinstance(types, str):
            yield _Variant(layer, count, types)
            continue
        problem = with_asked_scales(build_problem(fields | types, reading), options)
        _check_whole_blocks(layer, problem)
        yield _Variant(
            layer, count, problem, isinstance(own, str) or _differs(problem, fields | own, options)
        )


def _model_dtype(config: ModelConfig, forced: str | None, reading: Reading) -> str:
    """That of plain layers. If the config names none, it may be the forced type, unless that has 8 bits."""
    if config.dtype and config.dtype != "auto":
        return config.dtype
    if forced:
        return forced if forced in _WIDE_TYPES else "bf16"
    return reading.default_dtype()


def _own_types(layer: Layer, scheme: Scheme | None, model_dtype: str) -> Fields | str:
    """As the checkpoint has them. A text names a kind that cannot be tuned."""
    if isinstance(scheme, EightBits):
        return GROUPED_INT8 if layer.groups and scheme == INT8 else _eight_bit_types(scheme, model_dtype)
    return scheme or {"dtype": model_dtype}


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
            f"--tp leaves each GPU {layer.in_features} input features of {layer.name}, "
            f"which are not whole blocks of {SCALE_BLOCK} for its scales{advice}"
        )


def _eight_bit_types(scheme: EightBits, model_dtype: str) -> Fields:
    types = {"a_type": scheme.weights, "b_type": scheme.inputs, "scales": scheme.scales}
    # An int8 product stays int32 until a later kernel scales it and adds the bias.
    return types | ({"bias": "no"} if scheme == INT8 else {"d_type": model_dtype})
