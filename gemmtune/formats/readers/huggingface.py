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
from gemmtune.formats.readers.schemes import EightBits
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
    typed = [(layer, list(_variants(layer, dtype, quantization))) for layer in layers]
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


def _types(config: ModelConfig, reading: Reading) -> tuple[str, Quantization | None]:
    options, quantization = reading.options, quantization_of(config.quantization)
    if options.dtype:
        if quantization:
            reading.note("--dtype replaces its quantisation, so a gain holds only if it runs in that type")
        return options.dtype, None
    if options.target and options.target.backend == "cpu":
        reading.note("the layers are listed in f32, for the CPU; --dtype sets another type")
        return "f32", None
    stated = config.dtype if config.dtype != "auto" else None
    return stated or reading.default_dtype(), quantization


def _variants(
    layer: Layer, dtype: str, quantization: Quantization | None
) -> Iterator[tuple[int, Fields | str]]:
    """How many of the layer's copies have which types. A text names a kind that cannot be tuned."""
    if layer.is_routed:
        yield layer.count, GROUPED
        return
    plain = quantization.unquantised(layer) if quantization else layer.count
    if quantization and plain < layer.count:
        scheme = quantization.scheme
        yield layer.count - plain, scheme if isinstance(scheme, str) else _eight_bit_types(scheme, dtype)
    if plain:
        yield plain, {"dtype": dtype}


def _eight_bit_types(scheme: EightBits, model_dtype: str) -> Fields:
    types = {"dtype": scheme.dtype, "scale_a": scheme.scale, "scale_b": scheme.scale}
    # An int8 product stays int32 until a later kernel scales it and adds the bias.
    return types | ({"bias": "no"} if scheme.dtype == "i8" else {"d_type": model_dtype})
