"""The manual names every command, setting and route, and none that does not exist."""

import re

import pytest
from django.urls import get_resolver

from draftline.gateway import app as gateway
from scripts import write_references
from tests.support.manual import PAGES, ROOT, code_spans, examples

# Draftline's processes pass these to each other.
INTERNAL_VARIABLES = {"DRAFTLINE_CHILD", "DRAFTLINE_EMBEDDED_WORKER_URLS", "DRAFTLINE_WORKER_KEYS_FILE"}
INTERNAL_ROUTES = {"/v1/doctor", "/live/pulse"}
OTHER_PROGRAMS_ROUTES = {"/v1/traces"}
OTHER_PROGRAMS_OPTIONS = {
    *("--help", "--profile", "--config", "--api-key", "--generation-config", "--speculative-config", "--cache-ram"),
    *("--per-request-spec-decode-metrics", "--ctx-size", "--parallel", "--chat-template", "--chat-template-file"),
    "--no-prefill-assistant",
}


def test_the_generated_pages_are_up_to_date():
    for page, text in write_references.pages().items():
        assert (ROOT / page).read_text() == text, "Run scripts/write_references.py."


@pytest.mark.parametrize("page", [page for page in PAGES if page != "CONTRIBUTING.md"])
def test_commands_and_options_in_the_text_exist(page):
    commands = write_references.commands()
    options = {name: {o for p in each.params for o in p.opts + p.secondary_opts} for name, each in commands.items()}
    for span in code_spans(page):
        named = set(re.findall(r"--[a-z][a-z-]*", span))
        if span.startswith("--"):
            assert named <= OTHER_PROGRAMS_OPTIONS.union(*options.values())
        elif re.match(r"(add|cancel|create|export|list|remove|set|switch)-\w+( |$)", span):
            assert named <= options[f"admin {span.split()[0]}"]
        elif span.startswith("draftline ") and span != "draftline admin":
            [name] = (name for name in commands if f"{span} ".startswith(f"draftline {name} "))
            assert named <= options[name]


def variables_in(text):
    return set(re.findall(r"\b(?:DRAFTLINE_[A-Z_]*[A-Z]|DATABASE_URL|REDIS_URL)\b", text))


def test_the_settings_are_those_that_the_code_reads():
    source = "".join(path.read_text() for part in ("platform", "inference") for path in (ROOT / part).rglob("*.py"))
    providers = re.findall(r'"(\w+)"', re.search(r"environment\.sign_in_providers\((.*)\)", source)[1])
    of_providers = {f"DRAFTLINE_{name.upper()}_CLIENT_{part}" for name in providers for part in ("ID", "SECRET")}
    read = (variables_in(source) | of_providers) - INTERNAL_VARIABLES
    assert variables_in((ROOT / "docs/running/settings.md").read_text()) == read
    assert variables_in("".join((ROOT / page).read_text() for page in PAGES)) == read


def test_the_routes_are_those_that_the_site_serves():
    def plain(path):
        return re.sub(r"<.*?>|\{.*?\}", "{}", path).rstrip("/")

    of_django = {f"/{each.pattern}" for each in get_resolver().url_patterns}
    served = {plain(path) for path in of_django if path.startswith(("/v1/", "/api/v1/"))}
    served |= {route.path for route in gateway._ROUTES} - INTERNAL_ROUTES
    code = "\n".join(text for page in PAGES for text in (*code_spans(page), *examples(page, "sh")))
    named = {plain(path) for path in re.findall(r"/(?:api/)?v1/[\w{}./-]+|/(?:healthz|readyz|metrics)\b", code)}
    assert named - OTHER_PROGRAMS_ROUTES == served
