"""The supervisor as a process, with a scripted worker for its engine: PORT '{"join_url": ..., "script": {...}}'."""

import json
import sys
from pathlib import Path

from draftline_inference.hosting import engine_client, supervisor
from draftline_inference.hosting.launch import Launch, SupervisorOptions
from draftline_inference.vllm import failures

if __name__ == "__main__":
    port, options = sys.argv[1], json.loads(sys.argv[2])
    engine = [sys.executable, "-m", "tests.support.metered_worker", port, json.dumps(options.get("script", {}))]
    launch = Launch(
        engine="vllm",
        # Like vLLM, it has a process of its own.
        command=options.get("command", ["sh", "-c", 'sleep 600 & exec "$@"', "sh", *engine]),
        host="127.0.0.1",
        port=int(port),
        served_model=options.get("model", "scripted"),
        max_concurrency=4,
        gpus=0,
        remedy_for=failures.remedy_for,
    )
    supervisor.UNHEALTHY_SECONDS = options.get("unhealthy_seconds", supervisor.UNHEALTHY_SECONDS)
    supervisor.SUSPECT_SECONDS = options.get("suspect_seconds", supervisor.SUSPECT_SECONDS)
    supervisor.MOST_RESTARTS = options.get("most_restarts", supervisor.MOST_RESTARTS)
    supervisor.LEAST_START_SECONDS = options.get("start_seconds", supervisor.LEAST_START_SECONDS)
    engine_client.FORWARD_PASS_PERIOD_SECONDS = 0
    ready_file = Path(options["ready_file"]) if "ready_file" in options else None
    terms = {name: options[name] for name in ("join_url", "drain_seconds", "needs_key") if name in options}
    sys.exit(supervisor.run(launch, SupervisorOptions(**terms, ready_file=ready_file)))
