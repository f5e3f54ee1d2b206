"""A `vllm` program that needs no GPU: a scripted worker that obeys the flags which a gateway would notice."""

import argparse
import json
import os
import shlex
import sys
import threading
from pathlib import Path


def install(folder, version="0.36.0"):
    """Returns the program. Once it serves, `started.json` beside it holds its pid, arguments and variables."""
    program = folder / "vllm"
    run = shlex.join([sys.executable, "-m", __name__, str(folder), version])
    program.write_text(f'#!/bin/sh\nPYTHONPATH={shlex.quote(str(Path(__file__).parents[2]))} exec {run} "$@"\n')
    program.chmod(0o755)
    return program


def _serve(folder, words):
    from aiohttp import web

    from draftline_inference.vllm_plugin.draftline_vllm import keys
    from tests.support.metered_worker import MeteredWorker

    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("--port", "--served-model-name", "--max-model-len", "--per-request-spec-decode-metrics"):
        parser.add_argument(flag)
    parser.add_argument("--speculative-config", type=json.loads, default={})
    given, _ = parser.parse_known_args(words)
    # A drafter's folder can change the script, so that an answer shows which drafter the engine had.
    config = Path(given.speculative_config.get("model", "nowhere")) / "config.json"
    script = json.loads(config.read_text()).get("script", {}) if config.exists() else {}
    if "error" in script:
        raise RuntimeError(script["error"])

    class Vllm(MeteredWorker):
        async def _models(self, request):
            if not keys.is_authorised(request.headers.get("authorization", "").encode(), keys.accepted_keys()):
                raise web.HTTPUnauthorized
            return web.json_response({"data": [{"id": given.served_model_name, "max_model_len": self.script.context}]})

    def record(body):
        (folder / "request.json").write_text(json.dumps(body))
        return {}

    (folder / "started.json").write_text(json.dumps({"pid": os.getpid(), "words": words, "variables": [*os.environ]}))
    speculates = given.per_request_spec_decode_metrics == "summary"
    Vllm(int(given.port), context=int(given.max_model_len), speculates=speculates, reply=record, **script)
    threading.Event().wait()


if __name__ == "__main__":
    folder, version, *words = sys.argv[1:]
    if words == ["--version"]:
        print(f"INFO 01-01 00:00:00 [__init__.py:1] torch 2.14.0\n{version}")
    else:
        _serve(Path(folder), words)
