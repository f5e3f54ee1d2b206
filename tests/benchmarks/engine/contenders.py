"""Each contender is a context that yields a function from a prompt and a limit to a greedy, timed answer."""

import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from functools import cache

import requests
import torch
from dflash.model import DFlash2DraftModel, dflash_generate
from transformers import AutoModelForCausalLM

from draftline_inference.checkpoints import hub
from draftline_inference.core.defaults import DEFAULT_MODEL, SHIPPED_DRAFTER
from draftline_inference.engine.request import GREEDY, Request
from tests.benchmarks.engine.common import Answer, cold, run
from tests.support.waiting import free_port, wait_until

GGUF, KERNELS = "smollm2.gguf", "llama-cpp-kernels.so"


def ours(engine, speculate):
    return lambda prompt, limit: run(engine, [cold(Request(prompt, GREEDY, limit, speculate=speculate))])[0]


@contextmanager
def transformers(dtype, end_tokens):
    def generate(prompt, limit):
        mask = torch.ones_like(prompt)
        settings = {"do_sample": False, "eos_token_id": end_tokens, "pad_token_id": end_tokens[0]}
        return _reference(dtype).generate(prompt, attention_mask=mask, max_new_tokens=limit, **settings)

    yield _timed(_reference(dtype), generate)


@contextmanager
def dflash(dtype, end_tokens):
    target, drafter = _reference(dtype), DFlash2DraftModel.from_pretrained(SHIPPED_DRAFTER, dtype=getattr(torch, dtype))
    yield _timed(target, lambda prompt, limit: dflash_generate(drafter, target, prompt, limit, end_tokens))


@cache
def _reference(dtype):
    return AutoModelForCausalLM.from_pretrained(hub.find_target(DEFAULT_MODEL), dtype=getattr(torch, dtype))


def _timed(target, generate):
    @torch.inference_mode()
    def answer(prompt, limit):
        passes = []  # the first reads the prompt, and gives the first token
        with target.register_forward_hook(lambda *_: passes.append(time.perf_counter())):
            started = time.perf_counter()
            tokens = generate(torch.tensor([prompt]), limit)
            seconds = time.perf_counter() - started
        return Answer(tokens[0, len(prompt) :].tolist(), passes[0] - started, seconds, passes=len(passes))

    return answer


def llama_cpp_build(tools):
    """Its version, and the instructions that its kernels use."""
    command = [tools / "llama-cpp/bin/llama-completion", "--model", tools / GGUF, "-p", "a", "-n", "1", "-no-cnv"]
    said = "".join(
        subprocess.run(each, env=_with_kernels(tools), input="", capture_output=True, text=True, check=True).stderr
        for each in (command, [command[0], "--version"])
    )
    return re.findall(r"^version: .*|CPU : .*", said, re.MULTILINE)


def _with_kernels(tools):
    return os.environ | {"LD_PRELOAD": str((tools / KERNELS).absolute())}


@contextmanager
def llama_cpp(tools, folder, threads, weights, flags):
    """Timed by the server's own clock: like the others, it is not charged for HTTP."""
    prefix, gguf = tools / "llama-cpp", tools / GGUF
    converted, log, port = folder / f"{weights}.gguf", folder / "llama-server.log", free_port()
    if not converted.exists():
        subprocess.run([prefix / "bin/llama-quantize", gguf, converted, weights], capture_output=True, check=True)
    command = [
        *(prefix / "bin/llama-server", "--model", converted, "--threads", threads, "--threads-batch", threads),
        *("--parallel", 1, "--ctx-size", 2048, "--cache-ram", 0, "--offline", "--no-ui"),
        *("--host", "127.0.0.1", "--port", port, *flags.split()),
    ]
    url = f"http://127.0.0.1:{port}"
    variables = _with_kernels(tools) | {"OMP_NUM_THREADS": str(threads)}

    def is_ready():
        with suppress(requests.ConnectionError):
            return requests.get(f"{url}/health", timeout=30).ok

    def answer(prompt, limit):
        body = {"prompt": prompt, "n_predict": limit, "cache_prompt": False, "return_tokens": True}
        greedy = {"samplers": ["top_k"], "top_k": 1, "temperature": 0}
        server.send_signal(signal.SIGCONT)
        response = requests.post(f"{url}/completion", json=body | greedy, timeout=600)
        server.send_signal(signal.SIGSTOP)  # or its threads would spin into the next contender's turn
        response.raise_for_status()
        tokens, timings = response.json()["tokens"], response.json()["timings"]
        assert (timings["prompt_n"], timings["predicted_n"]) == (len(prompt), len(tokens)), timings
        return Answer(tokens, timings["prompt_ms"] / 1000, (timings["prompt_ms"] + timings["predicted_ms"]) / 1000)

    with (
        log.open("a") as output,
        subprocess.Popen(list(map(str, command)), env=variables, stdout=output, stderr=output) as server,
    ):
        try:
            wait_until(lambda: server.poll() is not None or is_ready(), "llama.cpp", seconds=120)
            assert server.poll() is None, log.read_text()[-3000:]
            server.send_signal(signal.SIGSTOP)
            yield answer
        finally:
            server.kill()
