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
from gemmtune.formats.readers.quantization_schemes import EightBits
from gemmtune.model import explain
from gemmtune.model.coverage import GROUPED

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
    model = Transformer(config, tp=options.tp, fused=options.fused)
    layers = model.layers()
    for tower in other_towers(document):
        reading.note(f"only the language model is listed, not its {tower}")
    if mixers := model.blocks_without_attention:
        reading.note(f"{mixers} of its layers have another mixer in place of attention, which is not listed")
    dtype, quantization = _types(config, reading)
    # Transformers stores GPT-2's weights the other way round.
    trans = "NN" if config.model_type == "gpt2" and not options.fused else "TN"
    typed = [(layer, list(_variants(layer, config.layers or 1, dtype, quantization))) for layer in layers]
    if any(isinstance(types, str) and types != GROUPED for _, variants in typed for _, types in variants):
        reading.note("if an engine converts its weights back, --dtype lists those layers in that type")
    for tokens in options.tokens or (1,):
        for layer, variants in typed:
            rows = tokens * max(1, config.experts_per_token) if layer.is_routed else tokens
            sizes = {"m": layer.out_features, "n": rows, "k": layer.in_features, "bias": layer.bias}
            fields = {name: str(value) for name, value in sizes.items()}
            fields["trans"] = "TN" if layer.name == "lm_head" else trans
            for count, types in variants:
                if isinstance(types, str):
                    yield UntunableGemm(
                        types, count, "layers", Sizes(layer.out_features, rows, layer.in_features)
                    )
                else:
                    yield ParsedGemm(FORMAT, build_problem(fields | types, reading), count, "layers")


def _types(config: ModelConfig, reading: Reading) -> tuple[str, Quantization]:
    options, quantization = reading.options, quantization_of(config.quantization)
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
    for count, scheme in [(layer.count, GROUPED)] if layer.is_routed else quantization.schemes(layer, blocks):
        if isinstance(scheme, EightBits):
            yield count, _eight_bit_types(scheme, dtype)
        else:
            yield count, scheme or {"dtype": dtype}


def _eight_bit_types(scheme: EightBits, model_dtype: str) -> Fields:
    types = {"dtype": scheme.dtype, "scale_a": scheme.scale, "scale_b": scheme.scale}
    # An int8 product stays int32 until a later kernel scales it and adds the bias.
    return types | ({"bias": "no"} if scheme.dtype == "i8" else {"d_type": model_dtype})
