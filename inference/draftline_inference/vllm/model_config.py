"""What a checkpoint's config files say. No weights are read, or downloaded."""

import logging
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from draftline_inference.checkpoints.config import read_json
from draftline_inference.core.errors import InferenceError, first_line

Config = dict[str, Any]


def config_of(source: str, revision: str | None = None, subfolder: str | None = None) -> Config:
    config = _read(source, f"{subfolder}/config.json" if subfolder else "config.json", revision)
    if config is None:
        raise InferenceError(f"{source} has no config.json. Choose a checkpoint in the transformers format.")
    return config


def language_model(config: Config) -> Config:
    """The language model's config. A model that also sees images nests it."""
    return {**config, **(config.get("text_config") or {})}


def drafter(config: Config) -> Config:
    """One flat table, from DFlash's own format or that of the speculators library."""
    flat = {**config, **(config.get("transformer_layer_config") or {}), **(config.get("dflash_config") or {})}
    if "aux_hidden_state_layer_ids" in config:  # these count the embedding as layer 0
        flat["target_layer_ids"] = [layer - 1 for layer in config["aux_hidden_state_layer_ids"]]
    return flat


def most_draft_tokens(flat: Config) -> int | None:
    """The longest draft of a drafter, from its flat table. None if it does not say."""
    if not flat.get("block_size"):
        return None
    return int(flat["block_size"] - (0 if flat.get("sample_from_anchor") else 1))


def has_quantized_head(source: str, revision: str | None, config: Config) -> bool:
    quantization = language_model(config).get("quantization_config") or {}
    if not quantization:
        quantization = (_read(source, "hf_quant_config.json", revision) or {}).get("quantization") or {}
    if not quantization:
        return False
    if index := _read(source, "model.safetensors.index.json", revision):  # the tensors' names settle it
        heads = [name for name in index.get("weight_map", {}) if "lm_head." in name]
        return any(not name.endswith((".weight", ".bias")) for name in heads)
    groups = (quantization.get("config_groups") or {}).values()
    layers = [*(quantization.get("quantized_layers") or ()), *(each for g in groups for each in g.get("targets", ()))]
    return bool(quantization.get("lm_head")) or any("lm_head" in layer for layer in layers)


def _read(source: str, name: str, revision: str | None) -> Config | None:
    """One JSON file of a checkpoint, or None if it has no such file."""
    if Path(source).is_dir():
        return read_json(Path(source) / name) if (Path(source) / name).exists() else None
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # its warnings would bury our one line
    disable_progress_bars()
    try:
        return read_json(Path(huggingface_hub.hf_hub_download(source, name, revision=revision)))
    except InferenceError:
        raise
    except hub_errors.HFValidationError:
        raise InferenceError(f"{source!r} is not a folder or a Hugging Face id like owner/name. Check it.") from None
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        # Offline, a file that is not in the cache cannot be told from one that does not exist.
        if isinstance(error, hub_errors.EntryNotFoundError) and name.rpartition("/")[2] != "config.json":
            return None
        raise InferenceError(
            f"Cannot get {name} of {source} from the model hub ({first_line(error.__cause__ or error)}). "
            "Check the id and the network; a gated or private model needs HF_TOKEN. Or name a folder that holds it."
        ) from None
