"""What of the plug-in needs no vLLM. `make test-engines` runs it inside the real one."""

import ast
import json
import sys
from pathlib import Path

import pytest

from draftline_inference.vllm_plugin.draftline_vllm import keys


def test_it_imports_only_vllm_torch_tokenizers_and_the_standard_library():
    imported = set()
    for file in Path(keys.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                imported.add(node.module)
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"tokenizers", "torch", "vllm"}


@pytest.mark.parametrize(
    ("own", "on_disk", "let_in"),
    [
        ("old", None, {"old"}),
        ("", None, {"old", "new", "ü", ""}),
        ("old", ["new"], {"new"}),
        ("", ["new", "old"], {"old", "new"}),
        ("old", [], set()),
        ("old", "lost", set()),
    ],
)
def test_the_supervisors_keys_replace_the_workers_own(monkeypatch, tmp_path, own, on_disk, let_in):
    monkeypatch.setenv(keys.KEY_VARIABLE, own)
    if on_disk is not None:
        monkeypatch.setenv(keys.FILE_VARIABLE, str(tmp_path / "keys"))
    if isinstance(on_disk, list):
        (tmp_path / "keys").write_text(json.dumps(on_disk))
    offered = ("old", "new", "ü", "")
    assert {key for key in offered if keys.is_authorised(f"Bearer {key}".encode(), keys.accepted_keys())} == let_in
