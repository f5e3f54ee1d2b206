"""An installation whose workers are `draftline worker --preset PRESET --join`, on real vLLM."""

import re
import secrets
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import requests

from tests.engines.servers import CONTEXT, MODEL, VLLM_PROGRAM
from tests.engines.shop import PRICES, Shop, audited
from tests.support.commands import DRAFTLINE, embedded_environment, run_json, running, serving
from tests.support.waiting import free_port, wait_until

KEY = "the-key-of-the-whole-fleet"
START_SECONDS = 600
# In bfloat16, near ties are common enough to show in a few dozen answers, and most CPUs are slower.
FLOAT32 = ("--dtype", "float32", "--max-model-len", str(CONTEXT), "--kv-cache-memory-bytes", "1G")


@dataclass
class Worker:
    process: subprocess.Popen
    url: str
    log: Path
    ready_file: Path

    def says(self, words, times=1):
        def has_said():
            return self.log.read_text().count(words) >= times

        wait_until(lambda: has_said() or self.process.poll() is not None, repr(words), START_SECONDS)
        assert has_said(), self.log.read_text()[-4000:]

    def wait(self):
        wait_until(lambda: self.ready_file.exists() or self.process.poll() is not None, "the worker", START_SECONDS)
        assert self.ready_file.exists(), self.log.read_text()[-4000:]
        return self

    def get(self, path, key=KEY):
        return requests.get(self.url + path, headers={"authorization": f"Bearer {key}"})

    def metric(self, name):
        return float(re.search(rf"^vllm:{name}\S* (\S+)$", self.get("/metrics").text, re.MULTILINE)[1])

    def engine_core(self):
        return engine_core_of(self.process.pid)


def engine_core_of(pid):
    """The process that runs the model."""
    [core] = [each for each in psutil.Process(pid).children(recursive=True) if "EngineCor" in each.name()]
    return core


@dataclass
class Fleet(Shop):
    folder: Path

    def admin(self, *arguments):
        return run_json(self.environment, "admin", *arguments)

    def offer(self, model, pool):
        self.admin("add-model", model, "--pool", pool, "--context-length", CONTEXT, *PRICES)

    @contextmanager
    def worker(self, pool, *options, preset="smollm2-135m", vllm=(), **variables):
        """It is still starting. Its pool is made, if need be."""
        variables["DRAFTLINE_JOIN_TOKEN"] = token = secrets.token_hex(16)
        run_json(self.environment | {"TOKEN": token}, "admin", "add-pool", pool, "--token-from-env", "TOKEN")
        port = free_port()
        log, ready_file = self.folder / f"{pool}-{port}.log", self.folder / f"{port}.ready"
        options = ["--port", port, "--join", self.url, "--ready-file", ready_file, "--drain-seconds", 5, *options]
        vllm = [*FLOAT32, *vllm] if preset == "smollm2-135m" else vllm
        command = [*DRAFTLINE, "worker", "--preset", preset, *map(str, options), "--", *vllm]
        with log.open("w") as output:
            process = subprocess.Popen(command, env=self.environment | variables, stdout=output, stderr=output)
        try:
            yield Worker(process, f"http://127.0.0.1:{port}", log, ready_file)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()
            process.wait()


@contextmanager
def opened(folder):
    """`MODEL` is on offer from the pool `drafted`, which has no worker yet."""
    environment = embedded_environment(folder / "data")
    environment.pop("DJANGO_SETTINGS_MODULE", None)
    environment |= {"DRAFTLINE_VLLM": str(VLLM_PROGRAM), "DRAFTLINE_WORKER_API_KEY": KEY, "HF_HUB_OFFLINE": "1"}
    run_json(environment, "migrate")
    with ExitStack() as stack:
        gateway = stack.enter_context(serving(environment))
        stack.enter_context(running(environment, "jobs"))
        stack.enter_context(audited(environment))
        fleet = Fleet(None, environment, gateway.url, folder)
        fleet.offer(MODEL, "drafted")
        yield fleet
