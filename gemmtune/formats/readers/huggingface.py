"""The config of a Transformers or Diffusers model as the problems of one forward pass."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from gemmtune.formats.readers.errors import Unreadable
from gemmtune.formats.readers.model_config import Config, is_of_diffusers, language_model, states_width
from gemmtune.formats.readers.models.choice import read_model
from gemmtune.formats.readers.models.element_types import TypedLayer, forced_dtype, typed
from gemmtune.formats.readers.models.fusing import fuse
from gemmtune.formats.readers.models.layers import Layer, Model
from gemmtune.formats.readers.models.names import listed, short_names
from gemmtune.formats.readers.models.parallel import Parallelism
from gemmtune.formats.readers.models.quantization import Quantization, quantization_of
from gemmtune.formats.readers.options import GRAPH_TOKENS, ReadOptions
from gemmtune.formats.readers.parsed import Located, ParsedGemm, Reading, Sizes, UntunableGemm
from gemmtune.formats.readers.substitutes import note_other_scales
from gemmtune.model import explain

FORMAT = "model config"


def read_config(document: Config, reading: Reading) -> Iterator[Located]:
    if is_of_diffusers(document) and str(document["_class_name"]).endswith("Pipeline"):
        raise Unreadable(
            "this is a pipeline's index, which has no sizes; give its folder, or the config.json of its "
            "transformer or unet"
        )
    try:
        for gemm in _gemms(document, reading):
            yield "layers", "", gemm
    except ValueError as error:
        raise Unreadable(f"cannot list this model's layers: {explain(error)}") from None


def _gemms(document: Config, reading: Reading) -> Iterator[ParsedGemm | UntunableGemm]:
    options, config, model = reading.options, language_model(document), read_model(document)
    if all(layer.role == "head" for layer in model.layers):
        raise ValueError("; ".join(("it has no blocks with linear layers", *model.notes)))
    for note in model.notes:
        reading.note(note)
    has_parts = any(isinstance(part, dict) and states_width(part) for part in config.values())
    if model.generates and not (states_width(config) or has_parts):
        reading.note("it states no hidden size, so the default of its family is taken")
    _note_routing(model, reading)
    _note_rows(model, reading)
    quantization = quantization_of(config)
    layers = [replace(layer, scheme=quantization.scheme_of(layer)) for layer in model.layers]
    dtype = str(config.get("torch_dtype") or config.get("dtype") or "")
    for tp in options.tp_sizes:
        parallelism = Parallelism(tp, options.ep, as_engine=options.fused)
        on_gpu = [typed(layer, dtype, reading) for layer in _on_one_gpu(layers, parallelism, reading)]
        _note_types(on_gpu, quantization, reading)
        for tokens in options.tokens or (1,):
            for each in on_gpu:
                rows = parallelism.rows(each.layer, _tokens_of(each.layer, tokens, model, options))
                yield _gemm(each, rows, f" (tp {tp})" if len(options.tp_sizes) > 1 else "")


def _on_one_gpu(layers: list[Layer], parallelism: Parallelism, reading: Reading) -> list[Layer]:
    """With like layers of all blocks merged, under their short name."""
    if unsure := [layer.path for layer in layers if parallelism.is_unsure_of(layer)]:
        reading.note(
            f"with --tp, an engine may split these otherwise: {listed(short_names(unsure).values())}"
        )
    parts = [parallelism.part_of(layer) for layer in layers]
    if reading.options.fused:
        parts = list(fuse(parts))
    names = short_names(layer.path for layer in parts)
    calls: Counter[Layer] = Counter()
    for layer in parts:
        calls[replace(layer, path=names[layer.path], calls=1, heads=None, planned_split=None)] += layer.calls
    return [replace(layer, calls=count) for layer, count in calls.items()]


def _gemm(typed_layer: TypedLayer, rows: int, name_suffix: str) -> ParsedGemm | UntunableGemm:
    layer, problem, is_substitute = typed_layer
    name = layer.path + name_suffix
    if isinstance(problem, str):
        sizes = Sizes(layer.out_features, rows, layer.in_features, layer.batch)
        return UntunableGemm(problem, layer.calls, "layers", sizes, layer=name)
    return ParsedGemm(
        FORMAT, problem.with_n(rows), layer.calls, "layers", is_substitute=is_substitute, layer=name
    )


def _tokens_of(layer: Layer, tokens: int, model: Model, options: ReadOptions) -> int:
    if layer.role == "per_sample":
        return 1
    most = _most_head_tokens(model, options) if layer.role == "head" else None
    return min(tokens, most or tokens)


def _most_head_tokens(model: Model, options: ReadOptions) -> int | None:
    """An engine runs the head for one token a sequence. A step longer than it captures is a prefill."""
    if options.head_tokens is None:
        return max(GRAPH_TOKENS) if options.fused and model.generates else None
    return None if options.head_tokens == "all" else options.head_tokens


def _note_rows(model: Model, reading: Reading) -> None:
    options, most_tokens = reading.options, max(reading.options.tokens, default=1)
    if "trans" in options.model_fields_set:
        reading.note("--trans is not used: a model's layers have the transposes of their weights")
    per_sample = [layer.path for layer in model.layers if layer.role == "per_sample"]
    if per_sample and most_tokens > 1:
        reading.note(
            f"these have a row for each sample, and are listed with one: {_named(per_sample, model)}"
        )
    if not any(layer.role == "head" for layer in model.layers):
        if options.head_tokens:
            reading.note("--head-tokens is not used, as it has no LM head")
    elif options.head_tokens is None and model.generates and most_tokens > max(GRAPH_TOKENS):
        reading.note(
            f"the LM head is listed at no more than {max(GRAPH_TOKENS)} tokens, as engines run it for one "
            "token a sequence; for training, add --head-tokens all"
            if options.fused
            else "the LM head is listed at all tokens, as in training; generating runs it for one token a "
            "sequence, so for that give --head-tokens the batch size"
        )


def _named(paths: list[str], model: Model) -> str:
    names = short_names(layer.path for layer in model.layers)
    return listed(names[path] for path in paths)


def _note_routing(model: Model, reading: Reading) -> None:
    ep, experts = reading.options.ep, [layer for layer in model.layers if layer.groups]
    if not all(layer.top_k for layer in experts):
        reading.note("it does not say how many experts a token takes, so 1 is assumed")
    if ep > 1:
        reading.note(
            "the experts have the rows that one GPU multiplies on average; a program that passes a longer "
            "buffer has another key, so record it with `gemmtune run --record`"
            if experts
            else "--ep is not used, as it has no routed experts"
        )


def _note_types(layers: list[TypedLayer], quantization: Quantization, reading: Reading) -> None:
    forced = forced_dtype(reading.options)
    if forced and not reading.options.dtype:
        reading.note("the layers are listed in f32, for the CPU; --dtype sets another type")
    if any(isinstance(each.problem, str) for each in layers):
        reading.note("if an engine converts its weights back, --dtype lists those layers in that type")
    if quantization.changes_layers and any(each.is_substitute for each in layers):
        if forced:
            reading.note(f"it is quantised, so a gain holds only if it runs in {forced} instead")
        else:
            note_other_scales(reading)
