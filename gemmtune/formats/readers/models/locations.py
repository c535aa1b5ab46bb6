"""Finding a model's configs in a folder, or on the Hugging Face Hub."""

import json
import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from gemmtune.formats.readers.errors import Unreadable
from gemmtune.formats.readers.limits import Limits
from gemmtune.formats.readers.model_config import QUANTIZATION_KEYS, Config, is_model_config
from gemmtune.formats.readers.models.names import listed
from gemmtune.formats.readers.parsed import Reading
from gemmtune.formats.readers.text import read_text

# From a file's name in the model to its place on this machine. None if the model has no such file.
Finder = Callable[[str], Path | None]

_MODEL_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_FILE_ENDING = re.compile(r"\.(jso?nl?|[ct]sv|txt|log|out|err|ya?ml|md|sh|gz|bz2|xz|zst|db|xlsx?|h)$", re.I)
_DENOISER = re.compile(r"(transformer|unet|prior)\w*", re.ASCII)
_HUB_TIMEOUT_S = 5


def is_model_id(argument: str) -> bool:
    """Whether this is `owner/name`, and not likely a mistyped file's name."""
    looks_like_one = _MODEL_ID.fullmatch(argument) and not _FILE_ENDING.search(argument)
    return bool(looks_like_one) and not Path(argument).parent.exists()


def configs_in_folder(folder: Path, reading: Reading, limits: Limits) -> list[Config]:
    return _configs(lambda name: path if (path := folder / name).is_file() else None, reading, limits)


def configs_on_hub(model_id: str, reading: Reading, limits: Limits) -> list[Config]:
    if not find_spec("huggingface_hub"):
        raise Unreadable("there is no such file; a model id needs gemmtune's extra `models`")
    with _quiet_hub():
        return _configs(partial(_fetch, model_id, _why_hub_is_no_use(model_id)), reading, limits)


def _configs(find: Finder, reading: Reading, limits: Limits) -> list[Config]:
    if path := find("config.json"):
        config = _load(path, limits)
        if is_model_config(config):
            # ModelOpt's checkpoints say how they are quantised in a file of its own.
            if config.keys().isdisjoint(QUANTIZATION_KEYS) and (extra := find("hf_quant_config.json")):
                config["quantization_config"] = _load(extra, limits)
            return [config]
    if index := find("model_index.json"):
        return _denoisers(_load(index, limits), find, reading, limits)
    raise Unreadable(
        "its config.json is of no model of Transformers or Diffusers"
        if path
        else "it has no config.json and no model_index.json; name a model's folder, or a file"
    )


def _denoisers(index: Config, find: Finder, reading: Reading, limits: Limits) -> list[Config]:
    """They run at each step of a pipeline, and its other models once."""
    parts = [name for name, source in index.items() if isinstance(source, list) and any(source)]
    denoisers = list(filter(_DENOISER.fullmatch, parts))
    if not denoisers:
        raise Unreadable(
            f"this pipeline has no transformer or unet; name the folder of one of {listed(parts)}"
        )
    others = [name for name in parts if name not in denoisers and re.search("encoder|vae|controlnet", name)]
    if others:
        reading.note(f"only its {listed(denoisers)} is listed, not {listed(others)}, which have own folders")
    configs = []
    for name in denoisers:
        if not (path := find(f"{name}/config.json")):
            raise Unreadable(f"this pipeline lacks {name}/config.json")
        configs.append(_load(path, limits))
    return configs


def _load(path: Path, limits: Limits) -> Config:
    with path.open("rb") as stream:
        text = "".join(read_text(stream, limits))
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"its {path.name} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise Unreadable(f"its {path.name} is no JSON object")
    return document


def _why_hub_is_no_use(model_id: str) -> str | None:
    """One quick question, since a download tries again for half a minute where there is no network."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(model_id, "config.json"), timeout=_HUB_TIMEOUT_S)
    except errors.EntryNotFoundError:
        return None
    except errors.OfflineModeIsEnabled:
        return "HF_HUB_OFFLINE is set"
    except errors.GatedRepoError:
        return "the model is gated: accept its terms on the Hugging Face Hub, and set HF_TOKEN"
    except (errors.HfHubHTTPError, errors.HFValidationError) as error:
        status = getattr(getattr(error, "response", None), "status_code", 404)
        if status in (401, 403, 404):
            return "the Hugging Face Hub shows no such model (a private one needs HF_TOKEN)"
        return f"the Hugging Face Hub answers with status {status}"
    except Exception as error:  # the class is that of the HTTP client which this release of the hub uses
        return f"the Hugging Face Hub cannot be reached ({type(error).__name__})"
    return None


def _fetch(model_id: str, why_cached_only: str | None, name: str) -> Path | None:
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        return Path(hub.hf_hub_download(model_id, name, local_files_only=why_cached_only is not None))
    except (errors.EntryNotFoundError, errors.HFValidationError):
        if why_cached_only and name == "model_index.json":  # the last place in which a model can be
            raise Unreadable(f"there is no such file or cached model, and {why_cached_only}") from None
        return None
    except Exception as error:
        raise Unreadable(f"its {name} cannot be fetched: {error}") from None


@contextmanager
def _quiet_hub() -> Iterator[None]:
    from huggingface_hub import utils

    logger, had_bars = logging.getLogger("huggingface_hub"), not utils.are_progress_bars_disabled()
    level = logger.level
    with warnings.catch_warnings(action="ignore"):
        logger.setLevel(logging.CRITICAL)
        utils.disable_progress_bars()
        try:
            yield
        finally:
            logger.setLevel(level)
            if had_bars:
                utils.enable_progress_bars()
