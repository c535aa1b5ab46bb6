"""The reader that needs no library. Where it cannot be sure of a model's layers, it says so."""

import re
from dataclasses import replace

from gemmtune.formats.readers.model_config import Config, is_of_diffusers, language_model, states_width
from gemmtune.formats.readers.models.blocks import Transformer
from gemmtune.formats.readers.models.families import FAMILIES, Family, guessed_family
from gemmtune.formats.readers.models.layers import GUESSED, Layer, Model
from gemmtune.formats.readers.models.names import listed
from gemmtune.formats.readers.models.sizes import ModelSizes

# Keys of designs for which a guess would be wrong in most layers.
_OTHER_DESIGNS = ("block_configs", "o_lora_rank", "attn_config", "ffn_config", "state_size")
_TOWER = re.compile(r"(vision|visual|audio|speech)\w*_config|encoder")
_GENERATES = re.compile("CausalLM|LMHead|Generation|Decoder")
_HAS_NOTHING_ELSE = re.compile("(ForCausalLM|LMHeadModel|ForConditionalGeneration|Model)$")


def read_builtin(document: Config, advice: str) -> Model:
    """`advice` ends each warning. Raises ValueError if the layers cannot even be guessed."""
    config = language_model(document)
    name = _family_name(config, document)
    if is_of_diffusers(document):
        raise ValueError("the built-in reader knows no model of Diffusers")
    if key := next((key for key in _OTHER_DESIGNS if key in config), None):
        raise ValueError(f"the built-in reader does not know designs with `{key}`")
    family = FAMILIES.get(name) or guessed_family(config)
    config = _with_defaults(config, family, document)
    if not states_width(config):
        raise ValueError("it states no hidden size, which the built-in reader needs")
    sizes = ModelSizes.model_validate(config)
    if sizes.q_lora_rank and not sizes.kv_lora_rank:
        raise ValueError("the built-in reader does not know designs with `q_lora_rank` and no `kv_lora_rank`")

    transformer, notes = Transformer(config, sizes, family), []
    if doubt := _doubt(name, sizes, family):
        notes.append(f"{GUESSED}, as {doubt}; {advice}")
    if towers := [
        key for key, value in document.items() if _TOWER.fullmatch(key) and isinstance(value, dict)
    ]:
        notes.append(f"only the language model is listed, not its {listed(towers)}")
    if mixers := transformer.other_mixers:
        notes.append(
            f"{mixers} of its layers have another mixer in place of attention, which is not listed and is in "
            f"no share of the FLOPs; {advice}"
        )
    layers = [
        replace(layer, is_transposed=True) if family.are_weights_transposed else layer
        for layer in transformer.layers()
    ]
    classes = " ".join(sizes.architectures) or "CausalLM"
    generates = _GENERATES.search(classes) is not None
    if sizes.vocabulary and (generates or "LM" in classes):
        layers.append(Layer("lm_head", sizes.vocabulary, sizes.hidden, family.head_bias, role="head"))
    return Model(tuple(layers), tuple(notes), generates)


def _family_name(config: Config, document: Config) -> str:
    """A multimodal model's name can stand for that of its language model."""
    name = str(config.get("model_type", document.get("model_type", "")))
    return f"{name}_text" if f"{name}_text" in FAMILIES else name


def _with_defaults(config: Config, family: Family, document: Config) -> Config:
    merged = {**family.defaults, **config}
    # Here null is no gap to be filled: it says that Q has full rank.
    stated = document.get("text_config") if isinstance(document.get("text_config"), dict) else document
    if stated and stated.get("q_lora_rank", 0) is None:
        merged.pop("q_lora_rank", None)
    return merged


def _doubt(name: str, sizes: ModelSizes, family: Family) -> str | None:
    if name not in FAMILIES:
        return (
            f"the built-in reader does not know the family {name[:40]!r}" if name else "it has no model_type"
        )
    if missing := [size.replace("_", " ") for size in family.needs if not getattr(sizes, size)]:
        return f"it leaves some sizes to its family's defaults ({listed(missing)})"
    may_have_experts = "experts" in family.needs or family.has_one_mixer_a_block or sizes.enable_moe_block
    has_experts = sizes.experts > 1 and sizes.enable_moe_block is not False
    if (has_experts and not may_have_experts) or (sizes.kv_lora_rank and "kv_lora_rank" not in family.needs):
        return f"it has experts or latent attention, which the family {name!r} has not"
    if sizes.add_cross_attention or sizes.is_encoder_decoder:
        return "it attends to an encoder"
    if other := next((each for each in sizes.architectures if not _HAS_NOTHING_ELSE.search(each)), None):
        return f"the built-in reader does not know the class {other[:60]!r}"
    return None
