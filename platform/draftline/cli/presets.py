"""vLLM's presets, as `draftline worker` and `draftline up` offer them."""

from typing import Annotated

import typer

from draftline_inference.vllm import preset

PresetName = Annotated[
    str | None, typer.Option("--preset", metavar="NAME|FILE", help="Serve with vLLM, as this preset says.")
]
NoPlugin = Annotated[
    bool, typer.Option("--no-plugin", help="Run vLLM without Draftline's plug-in, and so without its promises.")
]
VllmArguments = Annotated[
    list[str] | None, typer.Argument(metavar="[-- VLLM_ARGUMENTS]", help="Passed to vLLM.", show_default=False)
]


def chosen(name_or_file: str) -> tuple[str, preset.Preset]:
    path = preset.find(name_or_file)
    return preset.name_of(path), preset.load(path)


def listing() -> str:
    rows = [("PRESET", "MODEL", "GPUS", "CONTEXT", "AT ONCE", "DRAFTER")]
    for name, path in preset.files().items():
        each = preset.load(path)
        gpus = f"{each.gpus} x {each.hardware}" if each.hardware else str(each.gpus)
        drafter = (each.speculation.drafter or each.speculation.method) if each.speculation else "none"
        rows.append((name, each.model, gpus, str(each.context_length or "its own"), str(each.max_concurrency), drafter))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
