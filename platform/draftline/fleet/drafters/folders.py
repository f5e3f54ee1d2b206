"""Whether a folder holds a drafter, as far as can be told without loading it."""

import zipfile
from pathlib import Path
from typing import Any

import msgspec

from draftline.core.errors import DraftlineError

CONFIG, WEIGHTS = "config.json", "model.safetensors"
OPTIONAL = ("card.json", "draft_vocabulary.json")
MASK_EMBEDDING = "mask_embedding.pt"
_MAX_JSON_BYTES = 16 << 20


def files_in(folder: Path) -> list[Path]:
    """Those that make up the drafter."""
    if not folder.is_dir():
        raise _no_drafter(folder, "it is not a folder")
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            raise _no_drafter(folder, f"it has no {name}")
    if not _is_dflash(_json_in(folder / CONFIG)):
        raise _no_drafter(folder, f"its {CONFIG} is not that of a DFlash or DFlash2 drafter")
    if not _is_whole(folder / WEIGHTS):
        raise _no_drafter(folder, f"its {WEIGHTS} is cut short or damaged")
    optional = [folder / name for name in OPTIONAL if (folder / name).is_file()]
    for path in optional:
        _json_in(path)
    if (folder / MASK_EMBEDDING).is_file():
        if not _is_saved_by_torch(folder / MASK_EMBEDDING):
            raise _no_drafter(folder, f"its {MASK_EMBEDDING} is cut short or damaged")
        optional.append(folder / MASK_EMBEDDING)
    return [folder / CONFIG, folder / WEIGHTS, *optional]


def _json_in(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return msgspec.json.decode(file.read(min(path.stat().st_size, _MAX_JSON_BYTES)))
        except (ValueError, RecursionError):
            raise _no_drafter(path.parent, f"its {path.name} is not JSON") from None


def _is_dflash(config: Any) -> bool:
    """In the published format, or that of the speculators library."""
    if not isinstance(config, dict):
        return False
    kind = f"{config.get('architectures')} {config.get('speculators_model_type')}".lower()
    return "dflash" in kind or "dflash_config" in config


def _is_whole(weights: Path) -> bool:
    """A safetensors file is the length of its header, the header, and tensors that end where that says."""
    with weights.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            header = msgspec.json.decode(file.read(min(length, _MAX_JSON_BYTES)), type=dict[str, Any])
            end = max(tensor["data_offsets"][1] for name, tensor in header.items() if name != "__metadata__")
            return bool(8 + length + end == weights.stat().st_size)
        except (ValueError, LookupError, TypeError, RecursionError):
            return False


def _is_saved_by_torch(path: Path) -> bool:
    """A zip archive, or in torch's older format a bare pickle. The control plane never unpickles it."""
    with path.open("rb") as file:
        return file.read(1) == b"\x80" or zipfile.is_zipfile(file)


def _no_drafter(folder: Path, cause: str) -> DraftlineError:
    return DraftlineError(
        f"{folder} is no drafter: {cause}. Give the whole folder that `draftline drafter train` or speculators wrote."
    )
