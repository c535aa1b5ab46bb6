"""A Hugging Face `config.json` as the problems of one forward pass."""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from gemmtune.formats.readers.errors import Unreadable
from gemmtune.formats.readers.fields import Fields, build_problem
from gemmtune.formats.readers.layers import Layer, Transformer
from gemmtune.formats.readers.model_config import ModelConfig, other_towers
from gemmtune.formats.readers.parsed import Located, ParsedGemm, Reading
from gemmtune.formats.readers.quantization import Quantization, quantization_of
from gemmtune.model import explain

FORMAT = "model config"


def read_config(document: dict[str, Any], reading: Reading) -> Iterator[Located]:
    try:
        for gemm in _gemms(document, reading):
            yield "layers", "", gemm
    except ValueError as error:
        sparse = isinstance(error, ValidationError) and any(e["type"] == "missing" for e in error.errors())
        advice = "; if it leaves sizes to the defaults in Transformers, add them" if sparse else ""
        raise Unreadable(f"cannot list this model's layers: {explain(error)}{advice}") from None


def _gemms(document: dict[str, Any], reading: Reading) -> Iterator[ParsedGemm]:
    options, config = reading.options, ModelConfig.of(document)
    model = Transformer(config, tp=options.tp, fused=options.fused)
    layers = model.layers()
    for tower in other_towers(document):
        reading.note(f"only the language model is listed, not its {tower}")
    if mixers := model.blocks_without_attention:
        reading.note(f"{mixers} of its layers have another mixer in place of attention, which is not listed")
    if config.experts > 1:
        reading.note("experts are listed at their mean load; serving engines often run them in other kernels")
    dtype, quantization = _types(config, reading)
    # Transformers stores GPT-2's weights the other way round.
    trans = "NN" if config.model_type == "gpt2" and not options.fused else "TN"
    typed = [(layer, list(_variants(layer, dtype, quantization))) for layer in layers]
    for tokens in options.tokens or (1,):
        for layer, variants in typed:
            rows, copies = _rows_and_copies(layer, tokens, config)
            sizes = {"m": layer.out_features, "n": rows, "k": layer.in_features, "bias": layer.bias}
            fields = {name: str(value) for name, value in sizes.items()}
            fields["trans"] = "TN" if layer.name == "lm_head" else trans
            for count, types in variants:
                yield ParsedGemm(FORMAT, build_problem(fields | types, reading), count * copies, "layers")


def _types(config: ModelConfig, reading: Reading) -> tuple[str, Quantization | None]:
    options = reading.options
    if options.dtype:
        return options.dtype, None
    if options.target and options.target.backend == "cpu":
        reading.note("the layers are listed in f32, for the CPU; --dtype sets another type")
        return "f32", None
    stated = config.dtype if config.dtype != "auto" else None
    return stated or reading.default_dtype(), quantization_of(config.quantization, reading)


def _rows_and_copies(layer: Layer, tokens: int, config: ModelConfig) -> tuple[int, int]:
    """The tokens that one copy of the layer gets, and how many copies (experts) in a block get any."""
    if not layer.name.startswith("mlp.experts"):
        return tokens, 1
    routed = tokens * max(1, config.experts_per_token)
    return -(-routed // config.experts), min(routed, config.experts)


def _variants(layer: Layer, dtype: str, quantization: Quantization | None) -> Iterator[tuple[int, Fields]]:
    plain = quantization.unquantised(layer) if quantization else layer.count
    if quantization and plain < layer.count:
        types = {"dtype": quantization.dtype, "scale_a": quantization.scale, "scale_b": quantization.scale}
        # An int8 product stays int32 until a later kernel scales it and adds the bias.
        yield (
            layer.count - plain,
            types | ({"bias": "no"} if quantization.dtype == "i8" else {"d_type": dtype}),
        )
    if plain:
        yield plain, {"dtype": dtype}
