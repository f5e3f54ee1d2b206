"""Lets the engine be imported on a host that has only the working tree, torch and `transformers`."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

# A check that needs one of these is skipped without it. Any other missing module is a failure.
OPTIONAL = ("llguidance", "scipy", "scipy.stats", "vllm")


def prepare():
    """Returns the names of the engine's own dependencies that are missing."""
    sys.path.insert(0, str(Path(__file__).parents[3] / "inference"))
    missing = [name for name in ("msgspec", "llguidance") if not (sys.modules.get(name) or find_spec(name))]
    if "msgspec" in missing:
        sys.modules["msgspec"] = import_module("tests.benchmarks.gpu.plain_msgspec")
    if "llguidance" in missing:
        names = dict.fromkeys(("LLExecutor", "LLMatcher", "LLTokenizer", "TokenizerWrapper"), _NeedsLlguidance)
        sys.modules["llguidance"] = SimpleNamespace(LLParserLimits=dict, **names)
    return missing


class _NeedsLlguidance:
    """Puts the error off from the import until a grammar is used."""

    def __init__(self, *_, **__):
        raise ModuleNotFoundError(name="llguidance")
