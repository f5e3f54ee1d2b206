"""Resolves a folder or a Hugging Face id to a local folder that holds the checkpoint."""

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils.tqdm import tqdm

from draftline_inference.checkpoints.config import (
    MASK_EMBEDDING_FILE,
    read_drafter_config,
    read_json,
    read_target_config,
)
from draftline_inference.checkpoints.kinds import KIND_FILES, Kind, read_kind
from draftline_inference.core.defaults import DEFAULT_MODEL, SHIPPED, SHIPPED_DRAFTER, served_name
from draftline_inference.core.errors import InferenceError, first_line

_CONNECT_SECONDS = 8
_SHARD_INDEX = "model.safetensors.index.json"
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
_SMALL_FILES = (
    *_TOKENIZER_FILES,
    *KIND_FILES,
    _SHARD_INDEX,
    "chat_template.jinja",
    "generation_config.json",
    "card.json",
    "draft_vocabulary.json",
    MASK_EMBEDDING_FILE,
)
# Each module of a sentence-transformers model has a numbered folder, as in 1_Pooling or 2_Dense.
_RETRIEVAL_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "[0-9]_*/model.safetensors")

_Check = Callable[[Path], object]


def full_name(target: str) -> str:
    """The Hub id or folder of a target. The default model also answers to the name that it is served under."""
    return DEFAULT_MODEL if target == served_name(DEFAULT_MODEL) and not Path(target).is_dir() else target


def find_target(source: str) -> Path:
    return _find(full_name(source), _TOKENIZER_FILES, read_target_config)


def find_kind(source: str) -> Kind:
    """What a model is for. No weights are downloaded to learn it."""
    if full_name(source) == DEFAULT_MODEL:
        return "generation"
    folder = _find(source, (), None)
    _complete(source, folder, KIND_FILES)
    return read_kind(folder)


def find_retrieval_model(source: str) -> Path:
    folder = _find(source, ("tokenizer_config.json",), read_kind, _RETRIEVAL_FILES)
    _complete(source, folder, ("sentence_bert_config.json", *_RETRIEVAL_FILES))
    return folder


def find_drafter(source: str) -> Path:
    if source in (SHIPPED, SHIPPED_DRAFTER.name) and not Path(source).is_dir():
        return SHIPPED_DRAFTER
    folder = _find(source, (), read_drafter_config)
    _complete(source, folder, (MASK_EMBEDDING_FILE,))
    return folder


def revision_of(folder: Path) -> str | None:
    """The commit of a checkpoint that came from the hub."""
    return folder.name if folder.parent.name == "snapshots" else None


def _find(
    source: str, required: tuple[str, ...], check_config: _Check | None, small_files: tuple[str, ...] = _SMALL_FILES
) -> Path:
    """The checkpoint's folder. The weights are downloaded once `check_config` passes, and not at all without it."""
    if (folder := Path(source).expanduser()).is_dir():
        return folder
    repo, _, revision = source.partition("@")  # owner/name@COMMIT
    # Its warnings about retries and tokens would bury our one line.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return _cached(repo, revision or None, required) or _download(repo, revision or None, check_config, small_files)
    except hub_errors.HFValidationError:
        raise InferenceError(f"{source!r} is not a folder or a Hugging Face id like owner/name. Check it.") from None
    except hub_errors.GatedRepoError:
        raise InferenceError(f"{source} is gated. Accept its terms on the model hub, then set HF_TOKEN.") from None
    except InferenceError:
        raise
    except Exception as error:  # the hub's client lets its HTTP library's errors through, and has changed library
        raise InferenceError(_explain(source, error)) from None


def _explain(source: str, error: Exception) -> str:
    if isinstance(error, hub_errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404):
        return f"No model {source} was found, on the hub or as a folder. Check the id; a private one needs HF_TOKEN."
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
        return f"Cannot store {source}: {first_line(error)}. Make room, or set HF_HOME to a writable folder."
    return (
        f"Cannot download {source} from the model hub at {huggingface_hub.constants.ENDPOINT} ({first_line(error)}). "
        "Check the network, or name a folder that holds it."
    )


def _cached(repo: str, revision: str | None, required: tuple[str, ...]) -> Path | None:
    config = huggingface_hub.try_to_load_from_cache(repo, "config.json", revision=revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    index = folder / _SHARD_INDEX
    weights = read_json(index).get("weight_map", {}).values() if index.exists() else ["model.safetensors"]
    return folder if all((folder / name).exists() for name in (*required, *weights)) else None


def _fetch(repo: str, **options: Any) -> Path:
    class Progress(tqdm):
        """Prints a download's progress as whole lines, which read as well in a log or a pipe as in a terminal."""

        def __init__(self, *iterable: Any, name: str = "", **options: Any) -> None:
            super().__init__(*iterable, **options | {"disable": True})  # type: ignore[no-untyped-call]
            self._counts_bytes, self._shown = name == "huggingface_hub.snapshot_download", ""

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            if self._counts_bytes and self.total >= 1e6:
                line = f"Downloading {repo}: {10 * int(10 * self.n / self.total)}% of {self.total / 1e6:.0f} MB"
                if line != self._shown:
                    print(line, file=sys.stderr, flush=True)
                self._shown = line

    return Path(huggingface_hub.snapshot_download(repo, tqdm_class=Progress, **options))


def _download(repo: str, revision: str | None, check_config: _Check | None, small_files: tuple[str, ...]) -> Path:
    # One short try comes first, because a download retries for minutes.
    huggingface_hub.HfApi().model_info(repo, revision=revision, timeout=_CONNECT_SECONDS)
    folder = _fetch(repo, revision=revision, allow_patterns=["config.json", *small_files])
    if not (folder / "config.json").exists():
        raise InferenceError(f"{repo} has no config.json. Choose a model in the transformers format.")
    if check_config:
        check_config(folder)
        # The weights come last, so that having them means having everything, and from the same commit.
        _fetch(repo, allow_patterns="model*.safetensors", revision=folder.name)
    return folder


def _complete(source: str, folder: Path, files: tuple[str, ...]) -> None:
    """Add files to a cached checkpoint that lacks the first, as an older release or another program leaves it."""
    (name, *others), repo, commit = files, source.partition("@")[0], folder.name
    if Path(source).expanduser().is_dir() or huggingface_hub.try_to_load_from_cache(repo, name, revision=commit):
        return
    with suppress(Exception):  # the cache notes a file's absence too, and what it has must load without the hub
        huggingface_hub.HfApi().model_info(repo, revision=commit, timeout=_CONNECT_SECONDS)
        if others:
            _fetch(repo, revision=commit, allow_patterns=others, ignore_patterns=name)
        huggingface_hub.hf_hub_download(repo, name, revision=commit)
