"""A Hugging Face `config.json` as the problems of one forward pass."""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from gemmtune.formats.readers.errors import Unreadable
from gemmtune.formats.readers.fields import Fields, build_problem
from gemmtune.formats.readers.layers import Layer, Transformer
from gemmtune.formats.readers.model_config import ModelConfig, other_towers
from gemmtune.formats.readers.parsed import Located, ParsedGemm, Reading, Sizes, UntunableGemm
from gemmtune.formats.readers.quantization import Quantization, quantization_of
from gemmtune.formats.readers.quantization_schemes import INT8, EightBits
from gemmtune.model import explain
from gemmtune.model.coverage import GROUPED_INT8
from gemmtune.model.scales import SCALE_BLOCK

FORMAT = "model config"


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
    dtype, quantization = _types(config, reading)
    typed = [(layer, list(_variants(layer, config.layers or 1, dtype, quantization))) for layer in layers]
    if any(isinstance(types, str) for _, variants in typed for _, types in variants):
        reading.note("if an engine converts its weights back, --dtype lists those layers in that type")
    for tokens in options.tokens or (1,):
        for layer, variants in typed:
            rows = tokens * (config.experts_per_token or 1) if layer.groups else tokens
            sizes = Sizes(layer.out_features, rows, layer.in_features)
            values = {**sizes._asdict(), "groups": layer.groups, "bias": layer.bias}
            fields = {name: str(value) for name, value in values.items()}
            fields["trans"] = "NN" if not options.fused and _is_stored_transposed(layer, config) else "TN"
            for count, types in variants:
                if isinstance(types, str):
                    yield UntunableGemm(types, count, "layers", sizes)
                else:
                    yield ParsedGemm(FORMAT, build_problem(fields | types, reading), count, "layers")


def _note_routing(config: ModelConfig, layers: list[Layer], reading: Reading) -> None:
    tp, ep = reading.options.tp, reading.options.ep
    if not any(layer.groups for layer in layers):
        if ep > 1:
            reading.note("--ep is not used, as it has no routed experts")
        return
    if not config.experts_per_token:
        reading.note("it does not say how many experts a token takes, so 1 is assumed")
    if ep > 1 and tp > 1:
        reading.note(
            f"about 1 in {tp} of the experts' rows is for this GPU; a call holds them all, "
            "and is tuned and counted as if they were"
        )


def _is_stored_transposed(layer: Layer, config: ModelConfig) -> bool:
    """Whether Transformers keeps the weight as input by output features."""
    if layer.groups:
        return config.model_type == "gpt_oss"
    return config.model_type == "gpt2" and layer.name != "lm_head"


def _types(config: ModelConfig, reading: Reading) -> tuple[str, Quantization]:
    options, quantization = reading.options, quantization_of(config.quantization, config.expert_dtype)
    is_for_cpu = options.target and options.target.backend == "cpu"
    if not (options.dtype or is_for_cpu):
        stated = config.dtype if config.dtype != "auto" else None
        return stated or reading.default_dtype(), quantization
    if not options.dtype:
        reading.note("the layers are listed in f32, for the CPU; --dtype sets another type")
    if quantization.changes_layers:
        reading.note(f"it is quantised, so a gain holds only if it runs in {options.default_dtype} instead")
    return options.default_dtype, Quantization()


def _variants(
    layer: Layer, blocks: int, dtype: str, quantization: Quantization
) -> Iterator[tuple[int, Fields | str]]:
    """How many of the layer's copies have which types. A text names a kind that cannot be tuned."""
    for count, scheme in quantization.schemes(layer, blocks):
        if isinstance(scheme, EightBits):
            _check_whole_blocks(layer, scheme)
            yield count, GROUPED_INT8 if layer.groups and scheme == INT8 else _eight_bit_types(scheme, dtype)
        else:
            yield count, scheme or {"dtype": dtype}


def _check_whole_blocks(layer: Layer, scheme: EightBits) -> None:
    """A block of scales cannot lie on two GPUs."""
    if "block" in scheme.scales and layer.is_input_split and layer.in_features % SCALE_BLOCK:
        advice = "; --ep keeps the experts whole" if layer.groups else ""
        raise ValueError(
            f"--tp leaves each GPU {layer.in_features} input features of {layer.name}, "
            f"which are not whole blocks of {SCALE_BLOCK} for its scales{advice}"
        )


def _eight_bit_types(scheme: EightBits, model_dtype: str) -> Fields:
    types = {"a_type": scheme.weights, "b_type": scheme.inputs, "scales": scheme.scales}
    # An int8 product stays int32 until a later kernel scales it and adds the bias.
    return types | ({"bias": "no"} if scheme == INT8 else {"d_type": model_dtype})
