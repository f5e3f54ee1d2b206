"""The memory and use of this worker's GPUs, from nvidia-smi."""

import asyncio
import csv
import os
import re
import subprocess

from draftline_inference.hosting.launch import Launch

_QUERY = [
    "nvidia-smi",
    "--query-gpu=index,uuid,memory.used,memory.total,utilization.gpu",
    "--format=csv,noheader,nounits",
]
_TIMEOUT_SECONDS = 2
_MEBIBYTE = 1 << 20


async def read(launch: Launch, health: str = "") -> dict[str, float]:
    """The GPUs' figures: none where there is no GPU or no answer. `health` is the engine's answer at /health."""
    first, count = 0, launch.gpus  # vLLM takes the first that it can see
    if launch.engine == "torch":  # it runs on one device, which it names there
        device = re.search(r'"device":\s*"cuda:?(\d*)"', health)
        first, count = (int(device[1] or 0), 1) if device else (0, 0)
    if count == 0:
        return {}
    try:
        done = await asyncio.to_thread(
            subprocess.run, _QUERY, capture_output=True, timeout=_TIMEOUT_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return {}
    visible = {**os.environ, **launch.environment}.get("CUDA_VISIBLE_DEVICES")
    return figures_in(done.stdout.decode(errors="replace"), visible, count, first)


def figures_in(table: str, visible: str | None, count: int | None, first: int = 0) -> dict[str, float]:
    rows = [cells for cells in csv.reader(table.splitlines(), skipinitialspace=True) if len(cells) == 5]
    if visible is not None:  # nvidia-smi itself ignores it. It lists indexes, or the starts of UUIDs.
        names = [name.strip() for name in visible.split(",") if name.strip()]
        rows = [row for name in names for row in rows if row[0] == name or row[1].startswith(name)]
    if not (rows := rows[first:][:count]):
        return {}

    def total(column: int) -> int | None:
        """A column's sum over the GPUs, or None. One that shares the host's memory, as on a DGX Spark, says [N/A]."""
        return sum(int(row[column]) for row in rows) if all(row[column].isdecimal() for row in rows) else None

    figures: dict[str, float] = {}
    if (used := total(2)) is not None and (size := total(3)) is not None:
        figures |= {"gpu_memory_used_bytes": used * _MEBIBYTE, "gpu_memory_total_bytes": size * _MEBIBYTE}
    if (percent := total(4)) is not None:
        figures["gpu_utilization"] = min(1, percent / len(rows) / 100)
    return figures
