"""The servers that are compared. Each is a process of its own, and is frozen between its turns."""

import os
import signal
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache

import requests

from draftline_inference.checkpoints import hub
from draftline_inference.core.defaults import DEFAULT_MODEL, SHIPPED_DRAFTER
from tests.support.waiting import free_port, wait_until

SLOT_TOKENS = 2304  # a long prompt and its answer
AVX2_ONLY = {
    "DRAFTLINE_CFLAGS": "-march=x86-64-v3",
    "ATEN_CPU_CAPABILITY": "avx2",
    "NPY_ENABLE_CPU_FEATURES": "X86_V3",
}


@dataclass(frozen=True)
class Turn:
    texts: list[str]
    tokens: int
    seconds: float


@dataclass(frozen=True)
class Setting:
    """One way to run llama.cpp."""

    weights: str
    attention: str
    speculation: str = "--spec-type none"
    drafter: str = "q8_0"  # its weights
    cache: str = ""

    @property
    def flags(self):
        return f"{self.attention} {self.speculation} {self.cache}".split()

    @property
    def has_drafter(self):
        return "dflash2" in self.speculation

    def __str__(self):
        return " ".join([self.weights, *self.flags]) + (f", drafter in {self.drafter}" if self.has_drafter else "")


class Server:
    def __init__(self, process, url, fields):
        self._process, self._url, self._fields = process, url, fields

    def asked_with(self, **fields):
        return Server(self._process, self._url, self._fields | fields)

    def turn(self, prompts, max_tokens):
        """Greedy answers to these prompts, sent at once and read from cold, timed by the client."""
        self._process.send_signal(signal.SIGCONT)
        try:
            with ThreadPoolExecutor(len(prompts)) as clients:
                started = time.perf_counter()
                answers = list(clients.map(self._answer, prompts, [max_tokens] * len(prompts)))
                seconds = time.perf_counter() - started
        finally:
            self._process.send_signal(signal.SIGSTOP)  # or its threads would spin into the next contender's turn
        tokens = sum(each["usage"]["completion_tokens"] for each in answers)
        return Turn([each["choices"][0]["text"] for each in answers], tokens, seconds)

    def _answer(self, prompt, max_tokens):
        body = {"prompt": prompt, "max_tokens": max_tokens, "temperature": 0, "cache_salt": uuid.uuid4().hex}
        response = requests.post(f"{self._url}/v1/completions", json=body | self._fields, timeout=600)
        response.raise_for_status()
        usage = response.json()["usage"]
        assert (usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]) == (len(prompt), 0), usage
        return response.json()


@contextmanager
def _started(command, options, folder, variables, fields):
    port = free_port()
    url, log = f"http://127.0.0.1:{port}", folder / f"{port}.log"
    command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    variables = os.environ | {"OMP_NUM_THREADS": str(options.threads)} | variables

    def is_ready():
        with suppress(requests.ConnectionError):
            return requests.get(f"{url}/health", timeout=120).ok

    with log.open("w") as output, subprocess.Popen(command, env=variables, stdout=output, stderr=output) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_ready(), command[0], seconds=180)
            assert process.poll() is None, log.read_text()[-3000:]
            server = Server(process, url, fields)
            server.turn([[1, 2, 3]], 8)  # to warm it up
            yield server
        finally:
            process.kill()


def ours(options, folder, precision):
    command = [sys.executable, "-m", "draftline", "worker", "--device", "cpu", "--precision", precision]
    return _started(command, options, folder, AVX2_ONLY if options.avx2 else {}, {})


def llama_server(options):
    return options.llama_cpp / ("avx2" if options.avx2 else "native") / "bin/llama-server"


def llama_cpp(options, folder, setting, slots=1):
    command = [
        *(llama_server(options), "--model", _converted(options.llama_cpp, folder, setting.weights)),
        *("--threads", options.threads, "--threads-batch", options.threads, "--parallel", slots),
        *("--ctx-size", slots * SLOT_TOKENS, "--cache-ram", 0, "--offline", "--no-ui", *setting.flags),
        *("--load-mode", "none"),  # the system may drop a mapped file's pages while its server is frozen
    ]
    if setting.has_drafter:
        command += ["--model-draft", _converted(options.llama_cpp, folder, setting.drafter, of_drafter=True)]
    return _started(command, options, folder, {}, {"cache_prompt": False, "samplers": ["top_k"], "top_k": 1})


@cache
def _converted(source, folder, weights, of_drafter=False):
    target, made = hub.find_target(DEFAULT_MODEL), folder / f"{'drafter' if of_drafter else 'target'}-{weights}.gguf"
    given = [SHIPPED_DRAFTER, "--target-model-dir", target] if of_drafter else [target]
    command = [sys.executable, source / "convert_hf_to_gguf.py", *given, "--outtype", weights, "--outfile", made]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": source / "packages"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return made
