"""Judges responses by OpenAI's own description of its API, which is kept outside this project."""

import subprocess
from pathlib import Path

import yaml
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from tests.support.selection import processes_allowed

_USUAL_PLACE = "../shared/specs/openai-openapi.yaml"


def usual_path(checkout):
    """Beside the main checkout, even when the tests run in a worktree of it."""
    try:
        with processes_allowed():
            found = subprocess.check_output(
                ["git", "rev-parse", "--git-common-dir"], cwd=checkout, stderr=subprocess.DEVNULL
            )
    except (OSError, subprocess.CalledProcessError):
        return (checkout / _USUAL_PLACE).resolve()
    return ((checkout / found.decode().strip()).parent / _USUAL_PLACE).resolve()


class Description:
    def __init__(self, path: Path):
        document = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._schemas = _with_nulls(document["components"]["schemas"])
        self._events = {}
        for member in self._schemas["ResponseStreamEvent"]["anyOf"]:
            name = member["$ref"].rpartition("/")[2]
            self._events[self._schemas[name]["properties"]["type"]["enum"][0]] = name

    def faults(self, value, name):
        if name == "ResponseStreamEvent":  # the one member says what is wrong, where the union only says that it is
            name = self._events.get(value.get("type"), name)
        schema = {"$ref": f"#/components/schemas/{name}", "components": {"schemas": self._schemas}}
        errors = (best_match([error]) for error in Draft202012Validator(schema).iter_errors(value))
        return [f"{name} {error.json_path}: {error.message[:300]}" for error in errors]


def _with_nulls(schema):
    """The description is OpenAPI 3.1, but in places still says `nullable` as 3.0 did."""
    if isinstance(schema, list):
        return [_with_nulls(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    rest = {key: _with_nulls(value) for key, value in schema.items()}
    return {"anyOf": [rest, {"type": "null"}]} if schema.get("nullable") is True else rest
