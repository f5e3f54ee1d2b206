"""The variables that vLLM is started with."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from draftline_inference.vllm import plugin
from draftline_inference.vllm.plugin.draftline_vllm.keys import own_key

_DEFAULTS = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_MAX_STOP_STRINGS": "16",  # as many as the API takes
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",  # where the supervisor looks for the cause of a failure
}


def for_vllm(program: str, of_preset: Mapping[str, str], has_plugin: bool) -> dict[str, str]:
    """On top of ours. A variable that is already set beats the preset's, which beats a default."""
    variables = {name: value for name, value in {**_DEFAULTS, **of_preset}.items() if name not in os.environ}

    def put_first(name: str, folder: Path) -> None:
        variables[name] = os.pathsep.join(filter(None, [str(folder), variables.get(name) or os.environ.get(name)]))

    if found := shutil.which(program):  # it compiles kernels with the `ninja` of its own environment
        put_first("PATH", Path(found).resolve().parent)
    if has_plugin:
        put_first("PYTHONPATH", Path(plugin.__file__).parent)
        variables["VLLM_USE_RUST_FRONTEND"] = "0"  # that server runs no middleware, so it would ask for no key
    if own_key():  # beside the plug-in's guard, vLLM's own would refuse a key that has been rotated
        variables["VLLM_API_KEY"] = "" if has_plugin else own_key()
    return variables
