"""Folders that pass for drafters until an engine reads their weights."""

import json
import random

from draftline.fleet.drafters.versions import Judgement
from tests.support import checkpoint_configs as configs


def write(folder, size=1000, **changes):
    configs.write(folder, configs.drafter_for(configs.qwen(), **changes))
    header = json.dumps({"weight": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    weights = len(header).to_bytes(8, "little") + header + random.Random(size).randbytes(size)
    (folder / "model.safetensors").write_bytes(weights)
    return folder


def judged(against=None, **changes):
    figures = {"speedup": 1.3, "low": 1.2, "high": 1.4, "acceptance_length": 3, "prompts": 40, "identical_outputs": 1}
    return Judgement(**figures | changes, against=against)
