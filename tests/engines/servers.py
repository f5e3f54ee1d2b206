"""Two servers that know nothing of Draftline, started on loopback as docs/running/other-servers.md says."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import requests

from draftline_inference.core.defaults import DEFAULT_MODEL, SHIPPED_DRAFTER
from draftline_inference.vllm import preset
from tests.support.waiting import free_port, wait_until

TOOLS = Path(__file__).parents[2] / ".tools"
VLLM_PROGRAM = Path(__file__).parent / "cpu/vllm"
TEMPLATE = preset.SHIPPED / "smollm2-135m.jinja"
MODEL = "smollm2"
CONTEXT = 1024


@dataclass(frozen=True)
class Engine:
    name: str
    command: list
    pool_options: list[str]
    running_metric: str
    generated_metric: str
    variables: dict[str, str]


DFLASH2 = {"method": "dflash", "model": str(SHIPPED_DRAFTER), "num_speculative_tokens": 3}
VLLM = Engine(
    "vllm",
    [
        *(VLLM_PROGRAM, "serve", DEFAULT_MODEL, "--served-model-name", MODEL, "--chat-template", TEMPLATE),
        *("--max-model-len", CONTEXT, "--max-num-seqs", 4, "--enforce-eager", "--generation-config", "vllm"),
        *("--dtype", "float32", "--kv-cache-memory-bytes", "1G"),
        *("--enable-prefix-caching", "--enable-prompt-tokens-details"),
        *("--enable-auto-tool-choice", "--tool-call-parser", "hermes"),
        *("--speculative-config", json.dumps(DFLASH2), "--per-request-spec-decode-metrics", "summary"),
    ],
    ["--defaults", "temperature=1,top_p=1", "--thinking-switch", ""],
    "vllm:num_requests_running",
    "vllm:generation_tokens_total",
    {"HF_HUB_OFFLINE": "1"},
)

LLAMA_CPP = Engine(
    "llama.cpp",
    [
        *(TOOLS / "llama-cpp/bin/llama-server", "--model", TOOLS / "smollm2.gguf", "--alias", MODEL),
        *("--chat-template-file", TEMPLATE, "--parallel", 2, "--ctx-size", 2 * CONTEXT, "--no-prefill-assistant"),
        *("--threads", 1, "--offline", "--no-ui", "--metrics"),
    ],
    [
        *("--defaults", "temperature=0.8,top_k=40,top_p=0.95,min_p=0.05", "--thinking-switch", ""),
        "--parameters",
        "temperature,top_p,top_k,min_p,frequency_penalty,presence_penalty,repetition_penalty,seed,stop,max_tokens,n,"
        "logit_bias,logprobs,continue_final_message,tools,tool_choice,parallel_tool_calls,response_format",
    ],
    "llamacpp:requests_processing",
    "llamacpp:n_decode_total",
    {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
)


@dataclass
class Server:
    engine: Engine
    url: str

    def running(self):
        return self._metric(self.engine.running_metric)

    def generated(self):
        return self._metric(self.engine.generated_metric)

    def is_ready(self):
        with suppress(requests.ConnectionError):
            return requests.get(f"{self.url}/health").ok

    def _metric(self, name):
        return float(re.search(rf"^{name}\S* (\S+)$", requests.get(f"{self.url}/metrics").text, re.MULTILINE)[1])


@contextmanager
def started(engine, log, *options):
    assert (TOOLS / "smollm2.gguf").exists(), "run tests/engines/install"
    port = free_port()
    server = Server(engine, f"http://127.0.0.1:{port}")
    command = [*map(str, engine.command), *options, "--host", "127.0.0.1", "--port", str(port)]
    variables = {**os.environ, **engine.variables}
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=variables, stdout=output, stderr=output, start_new_session=True) as process,
    ):
        try:
            wait_until(lambda: process.poll() is not None or server.is_ready(), engine.name, seconds=600)
            assert process.poll() is None, log.read_text()[-3000:]
            yield server
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # vLLM has children
