"""A drafter's files: checking a folder of them, storing them in SQL in chunks, and writing them out again."""

import hashlib
import zipfile
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec

from draftline.core.errors import DraftlineError
from draftline.fleet.drafters.models import Checkpoint, Chunk
from draftline.fleet.models import Pool
from draftline_billing.database import database_now

CHUNK_BYTES = 4 << 20
ABANDONED_AFTER = timedelta(days=1)
CONFIG, WEIGHTS = "config.json", "model.safetensors"
OPTIONAL = ("card.json", "draft_vocabulary.json")
MASK_EMBEDDING = "mask_embedding.pt"
_MAX_JSON_BYTES = 16 << 20


def store(pool: Pool, paths: Sequence[Path]) -> Checkpoint:
    """Store files in SQL.

    Each chunk commits alone: on SQLite, one long transaction would keep requests from settling.
    """
    checkpoint = Checkpoint.objects.create(pool=pool)
    try:
        checkpoint.files = [_store_file(checkpoint, path) for path in paths]
    except OSError:
        checkpoint.delete()
        raise
    checkpoint.save()
    return checkpoint


def _store_file(checkpoint: Checkpoint, path: Path) -> dict[str, Any]:
    digest, size, index = hashlib.sha256(), 0, 0
    with path.open("rb") as file:
        while content := file.read(CHUNK_BYTES):
            Chunk.objects.create(checkpoint_id=checkpoint.pk, name=path.name, index=index, content=content)
            digest.update(content)
            size, index = size + len(content), index + 1
    return {"name": path.name, "size": size, "sha256": digest.hexdigest(), "chunks": index}


def chunk(checkpoint: Checkpoint, name: str, index: int) -> bytes | None:
    content = checkpoint.chunks.filter(name=name, index=index).values_list("content", flat=True).first()
    return None if content is None else bytes(content)


def write(checkpoint: Checkpoint, folder: Path) -> None:
    """Write a checkpoint's files to a folder. Each gets its name only once its hash has been checked."""
    folder.mkdir(parents=True, exist_ok=True)
    for stated in checkpoint.files:
        name, digest = stated["name"], hashlib.sha256()
        draft = folder / f"{name}.partial"
        try:
            with draft.open("wb") as file:
                for index in range(stated["chunks"]):
                    file.write(content := chunk(checkpoint, name, index) or b"")
                    digest.update(content)
            if digest.hexdigest() != stated["sha256"]:
                raise DraftlineError(f"The stored {name} fails its SHA-256 check. Add the drafter again.")
            draft.replace(folder / name)
        finally:
            draft.unlink(missing_ok=True)


def delete_abandoned() -> None:
    """Delete the checkpoints whose process was killed before it had made their version."""
    Checkpoint.objects.filter(version=None, created_at__lt=database_now() - ABANDONED_AFTER).delete()


def files_in(folder: Path) -> list[Path]:
    """The files of the drafter in a folder. They are checked as far as they can be without loading it."""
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
    """Whether a config is a DFlash drafter's, in the published format or that of the speculators library."""
    if not isinstance(config, dict):
        return False
    kind = f"{config.get('architectures')} {config.get('speculators_model_type')}".lower()
    return "dflash" in kind or "dflash_config" in config


def _is_whole(weights: Path) -> bool:
    """Whether a safetensors file is as long as its header says."""
    with weights.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        try:
            header = msgspec.json.decode(file.read(min(length, _MAX_JSON_BYTES)), type=dict[str, Any])
            end = max(tensor["data_offsets"][1] for name, tensor in header.items() if name != "__metadata__")
            return bool(8 + length + end == weights.stat().st_size)
        except (ValueError, LookupError, TypeError, RecursionError):
            return False


def _is_saved_by_torch(path: Path) -> bool:
    """Whether a file is a zip archive or, in torch's older format, a pickle. The control plane never unpickles it."""
    with path.open("rb") as file:
        return file.read(1) == b"\x80" or zipfile.is_zipfile(file)


def _no_drafter(folder: Path, cause: str) -> DraftlineError:
    return DraftlineError(
        f"{folder} is no drafter: {cause}. Give the whole folder that `draftline drafter train` or speculators wrote."
    )
