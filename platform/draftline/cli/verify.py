"""`draftline verify`: check any OpenAI-compatible host against a local copy of its model."""

import json
import sys
from dataclasses import asdict
from typing import Annotated, Any

import typer

from draftline.cli.worker import Device
from draftline.core.commands import DataDir, Json
from draftline_inference.core.errors import InferenceError, first_line

DEFAULT_TOKENS = 800
_FAILED, _COULD_NOT_RUN = 1, 2
# These decide which tokens come back and in what form, so the scoring depends on them.
_OWN_FIELDS = ("model", "messages", "prompt", "max_tokens", "max_completion_tokens", "n", "stream", "echo", "stop")


def verify(
    url: Annotated[str, typer.Option(help="The API's base, such as https://HOST/v1.")],
    model: Annotated[str, typer.Option(help="The model's name at that host.")],
    reference: Annotated[str, typer.Option(help="What it should be: a Hugging Face id or a folder.")],
    key: Annotated[str, typer.Option(envvar="DRAFTLINE_API_KEY", show_default=False, help="The API key.")] = "",
    tokens: Annotated[
        int, typer.Option(min=200, max=100_000, help="The sample's size. Four times as many see a fault half as large.")
    ] = DEFAULT_TOKENS,
    extra: Annotated[str, typer.Option(metavar="JSON", help="More fields for each request; null removes one.")] = "{}",
    concurrency: Annotated[int, typer.Option(min=1, max=12, help="Requests sent at once.")] = 4,
    device: Device = "auto",
    as_json: Json = False,
    data_dir: DataDir = None,
) -> None:
    """Check that a host samples exactly from its model. Exits 0 if it passed, 1 if it failed, 2 if it could not run."""
    from draftline_inference.verify.host import Host

    try:
        fields, host = _read_extra(extra), Host(url, key, model, concurrency)
        listing = host.listing()  # before torch is imported or anything is downloaded

        import numpy as np

        from draftline_inference.verify import run
        from draftline_inference.verify.reference import Reference
        from draftline_inference.verify.report import lines

        report = run.verify(host, listing, Reference(reference, device), tokens, fields, np.random.default_rng())
    except Exception as error:  # Python's own status for a crash is 1, which here would accuse the host
        is_ours = isinstance(error, InferenceError)
        reason = str(error) if is_ours else f"The check broke off ({type(error).__name__}: {first_line(error)})."
        print(f"draftline: {' '.join(reason.split())}", file=sys.stderr)
        raise typer.Exit(_COULD_NOT_RUN) from None
    print(json.dumps(asdict(report)) if as_json else "\n".join(lines(report)))
    if report.verdict == "failed":
        raise typer.Exit(_FAILED)


def _read_extra(text: str) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        raise InferenceError("""--extra must be a JSON object, such as '{"speculation": {"mode": "off"}}'.""")
    if taken := [name for name in _OWN_FIELDS if name in fields]:
        raise InferenceError(f"--extra cannot set `{taken[0]}`, which the check depends on. Leave it out.")
    if fields.get("seed") is not None:
        raise InferenceError("--extra cannot set `seed`: answers that share one are not independent. Leave it out.")
    return fields
