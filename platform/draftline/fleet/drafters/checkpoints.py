"""A drafter's files into SQL and out again, one chunk in memory at a time."""

import hashlib
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from draftline.core.errors import DraftlineError
from draftline.fleet.drafters.models import Checkpoint, Chunk
from draftline.fleet.models import Pool
from draftline_billing.database import database_now

CHUNK_BYTES = 4 << 20
ABANDONED_AFTER = timedelta(days=1)


def store(pool: Pool, paths: Sequence[Path]) -> Checkpoint:
    """Each chunk commits alone: on SQLite, one long transaction would keep requests from settling."""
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
    """A file gets its name only once it is known to be whole."""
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
    """Those whose process was killed before it had made their version."""
    Checkpoint.objects.filter(version=None, created_at__lt=database_now() - ABANDONED_AFTER).delete()
