"""The coding agents: set up as docs/api/agents.md says, and cut off from everything but the gateway."""

import json
import os
import platform
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

MODEL = "coder"
CONTEXT = 131_072
PACKAGES = Path(__file__).parent / "node_modules"
ARCHITECTURE = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())
SECONDS_A_RUN = 90


def require_isolation():
    if others := [name for _, name in socket.if_nameindex() if name != "lo"]:
        pytest.fail(f"The agents may see only loopback, not {', '.join(others)}. Run `make test-agents`.", False)


class Agent:
    """`binary` is a pattern under node_modules, `image_reader` a tool and its argument, and `shell` gives a call."""

    def __init__(self, folder, url, key):
        self.url, self.key, self.context = url, key, CONTEXT
        self.home, self.project, self.scratch = folder / "home", folder / "project", folder / "tmp"
        for each in (self.home, self.project, self.scratch):
            each.mkdir()

    def run(self, task, *options):
        require_isolation()
        binary = next(PACKAGES.glob(self.binary), None)
        if binary is None:
            pytest.fail(f"{self.binary} is not installed. Run `make test-agents`.", False)
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), "TMPDIR": str(self.scratch), **self.set_up()}
        command = [binary, *self.arguments, *options, task]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=environment, cwd=self.project, start_new_session=True, **streams) as process:
            try:
                output, errors = process.communicate(timeout=SECONDS_A_RUN)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        print(output, errors)  # shown if the test fails
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def write(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)


class Codex(Agent):
    binary = f"@openai/codex-linux-{ARCHITECTURE}/vendor/*/bin/codex"
    # Its own sandbox depends on the host. It runs only the commands that a test scripts.
    arguments = ("exec", "--skip-git-repo-check", "--sandbox", "danger-full-access")
    image_reader = ("view_image", "path")

    def set_up(self):
        self.write(
            ".codex/config.toml",
            f"""
model = "{MODEL}"
model_provider = "draftline"
model_context_window = {self.context}
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features.plugins = false
features.apps = false

[model_providers.draftline]
name = "Draftline"
base_url = "{self.url}/v1"
env_key = "DRAFTLINE_API_KEY"
wire_api = "responses"
""",
        )
        return {"DRAFTLINE_API_KEY": self.key}

    def catalogue(self):
        """Codex offers `apply_patch` only to a model that its catalogue describes. Returns the file's path."""
        model = {
            "slug": MODEL,
            "display_name": MODEL,
            "base_instructions": "You are a coding agent. Edit files with apply_patch.",
            "apply_patch_tool_type": "freeform",
            "shell_type": "unified_exec",
            "input_modalities": ["text"],
            "supported_reasoning_levels": [],
            "support_verbosity": False,
            "truncation_policy": {"mode": "tokens", "limit": 10_000},
            "experimental_supported_tools": [],
            "visibility": "list",
            "supported_in_api": True,
            "priority": 0,
        }
        self.write(".codex/models.json", json.dumps({"models": [model]}))
        return self.home / ".codex/models.json"

    def shell(self, command):
        return "exec_command", json.dumps({"cmd": command, "login": False})


class ClaudeCode(Agent):
    binary = f"@anthropic-ai/claude-code-linux-{ARCHITECTURE}/claude"
    arguments = ("--allowedTools", "Bash", "--print")
    image_reader = ("Read", "file_path")

    def set_up(self):
        return {
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_AUTH_TOKEN": self.key,
            "ANTHROPIC_MODEL": MODEL,
            "ANTHROPIC_DEFAULT_HAIKU_MODEL": MODEL,
            "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(self.context),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
        }

    def shell(self, command):
        return "Bash", json.dumps({"command": command, "description": "Run a command"})


class Opencode(Agent):
    binary = f"opencode-linux-{ARCHITECTURE}/bin/opencode"
    arguments = ("run",)
    image_reader = ("read", "filePath")

    def set_up(self):
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.url}/v1", "apiKey": "{env:DRAFTLINE_API_KEY}"},
            "models": {MODEL: {"limit": {"context": self.context, "output": 32_000}}},
        }
        settings = {"model": f"draftline/{MODEL}", "provider": {"draftline": provider}}
        quiet = {"enabled_providers": ["draftline"], "autoupdate": False, "share": "disabled"}
        self.write(".config/opencode/opencode.json", json.dumps(settings | quiet))
        return {
            "DRAFTLINE_API_KEY": self.key,
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
            "npm_config_offline": "true",  # it would fetch its package for plugins
        }

    def shell(self, command):
        return "bash", json.dumps({"command": command, "description": "Run a command"})
