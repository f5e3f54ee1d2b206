"""Getting a drafter version's files, from the control plane or from the Hub."""

import asyncio
import hashlib
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from draftline_inference.checkpoints.config import MASK_EMBEDDING_FILE
from draftline_inference.core.errors import InferenceError, first_line
from draftline_inference.hosting.messages import AssignedVersion, CheckpointFile

TRIES = 3

GetChunk = Callable[[int, str, int], Awaitable[bytes]]  # by version's id, file's name and index
Result = TypeVar("Result")


async def fetch(version: AssignedVersion, folder: Path, get_chunk: GetChunk) -> None:
    if version.hub_id:
        await in_background(lambda: from_hub(version.hub_id, folder))
    for file in version.files:
        for tries_left in reversed(range(TRIES)):
            if not (fault := await _download(version, file, folder / file.name, get_chunk)):
                break
            if not tries_left:
                raise InferenceError(
                    f"The download of {file.name} {fault}, {TRIES} times. Check any proxy before the control plane."
                )


async def _download(version: AssignedVersion, file: CheckpointFile, path: Path, get_chunk: GetChunk) -> str:
    """Download one file. Returns what is wrong with it, or an empty string."""
    digest, size = hashlib.sha256(), 0
    with await asyncio.to_thread(path.open, "wb") as stored:
        for index in range(file.chunks):
            if not (content := await get_chunk(version.id, file.name, index)):
                break
            size += stored.write(content)
            digest.update(content)
    if size < file.size:
        return f"was cut short, at {size:,} of {file.size:,} bytes"
    return "" if digest.hexdigest() == file.sha256 else "failed its SHA-256 check"


def from_hub(hub_id: str, folder: Path) -> None:
    """Download a version to the Hub's cache, which outlives the worker, and link to its files from the folder."""
    import huggingface_hub  # slow to load

    repo, _, revision = hub_id.partition("@")
    try:
        cached = huggingface_hub.snapshot_download(
            repo,
            revision=revision or None,
            allow_patterns=["*.json", "*.safetensors", MASK_EMBEDDING_FILE],
            local_files_only=huggingface_hub.constants.HF_HUB_OFFLINE,  # or it asks the Hub to list a commit's files
        )
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise InferenceError(
            f"Cannot get {hub_id} from the model hub. Check the id, the network and HF_TOKEN. ({first_line(error)})"
        ) from None
    for path in Path(cached).iterdir():
        (folder / path.name).symlink_to(path)


async def in_background(work: Callable[[], Result]) -> Result:
    """Run work in a thread. Unlike with `asyncio.to_thread`, a worker that is told to stop does not wait for it."""
    future = Future[Result]()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
