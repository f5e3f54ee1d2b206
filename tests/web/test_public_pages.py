import json
import subprocess
import tomllib

import pytest

from draftline.catalogue import offers
from draftline.fleet import load
from draftline.fleet.pools import pools
from draftline.fleet.workers import adding
from draftline.reports import status
from draftline.server import openapi
from draftline.usage import rollups
from draftline_web.pages import reference, snippets
from tests.web.reading import edit, element, text


def test_a_model_shows_its_terms_and_its_measured_speed(client, owner, model):
    pools.change(model.pools.get(), None, quantization="fp8", drafter="tiny-dflash2")
    owner.give("5")
    owner.spend(decode_tokens=64, decode_ms=1000, first_token_ms=128, steps=20, accepted=30)
    rollups.roll_up()
    assert (
        "Input $0.10 Cached input $0.10 Output $0.40 Context 8,192 tokens Quantization fp8 Drafter tiny-dflash2 "
        "Tokens a second 64 First token 128 ms Acceptance length 2.50"
    ) in text(client.get("/models/"))


@pytest.mark.parametrize("address", ["/", "/models/", "/status/", "/quickstart/"])
def test_a_model_that_is_only_for_one_organisation_is_shown_to_no_other(client, owner, stranger, model, address):
    assert "tiny" in text(client.get(address))
    pools.change(model.pools.get(), None, dedicated_to=owner.organisation)
    assert "tiny" not in text(client.get(address)) + text(stranger.browser.get(address))
    assert "tiny" in text(owner.browser.get("/models/"))


@pytest.mark.parametrize("way", ["removed", "taken off", "replaced"])
def test_a_model_stays_hidden_when_it_loses_its_dedicated_pool(client, staff, owner, stranger, model, way):
    pools.change(pool := model.pools.get(), None, dedicated_to=owner.organisation)
    if way == "removed":
        offers.remove_pool(pool, None)
    elif way == "taken off":
        offers.take_pool_off(model, pool, None)
    else:
        edit(staff.browser, f"/console/models/{model.pk}/", pools=pools.named("shared").pk)
    assert pool.name not in model.pools.values_list("name", flat=True)
    assert "tiny" not in text(client.get("/models/")) + stranger.program.get("/v1/models").text
    assert "tiny" in text(owner.browser.get("/models/"))
    offers.save_model(model, None, private_to=None)
    assert "tiny" in text(client.get("/models/"))


@pytest.mark.parametrize("fate", ["removed", "shared", "never dedicated"])
def test_a_dedicated_pools_traffic_never_enters_the_status(owner, model, fate):
    pool = pools.add("acme", None, dedicated_to=None if fate == "never dedicated" else owner.organisation)
    owner.give("5")
    owner.spend(pool="main")
    owner.spend(pool="acme", outcome="failed")
    rollups.roll_up()
    if fate == "shared":
        pools.change(pool, None, dedicated_to=None)
    else:
        offers.remove_pool(pool, None)
    assert status.histories()[model.pk].served_share == (0.5 if fate == "never dedicated" else 1)


def test_the_status_follows_the_workers(client, model):
    assert "tiny Down" in text(client.get("/status/"))
    pools.change(model.pools.get(), None, max_workers=2)
    assert "tiny Asleep" in text(client.get("/status/"))
    _, second = (adding.register(f"http://worker-{n}:8000", "main", None) for n in range(2))
    assert "tiny Operational" in text(client.get("/status/"))
    load.report("a gateway", {}, {}, [second.url])
    assert "tiny Degraded" in text(client.get("/status/"))


def test_only_our_own_failures_count_against_a_model(client, owner, model):
    owner.give("5")
    for outcome in ("completed", "refused", "hung_up", "failed"):
        owner.spend(outcome=outcome)
    rollups.roll_up()
    assert "75.00% of requests served" in text(client.get("/status/"))


def test_the_agents_settings_parse_and_name_this_site(client, model):
    page = client.get("/quickstart/")
    codex = tomllib.loads(element(page, "snippet-codex")["text"])
    assert (codex["model_providers"]["draftline"]["base_url"], codex["model"]) == ("http://testserver/v1", "tiny")
    assert json.loads(element(page, "snippet-opencode")["text"])["model"] == "draftline/tiny"
    assert "CLAUDE_CODE_MAX_CONTEXT_TOKENS=8192" in text(page, "snippet-claude-code")


@pytest.mark.process
def test_any_text_stays_text_in_a_snippet():
    said = [{"role": "system", "content": 'it\'s "$(exit 1)" `x`\n\\ \u2028 🙂'}, {"role": "user", "content": "'''"}]
    curl, python, _ = snippets.calls("http://site/v1", body := {"model": "tiny", "messages": said, "top_p": 0.5})
    last_argument = 'curl() { for each; do :; done; printf %s "$each"; }\n'
    assert json.loads(subprocess.check_output(["sh", "-c", last_argument + curl.code])) == body
    arguments = python.code.partition(".create")[2].partition("\nfor chunk")[0]
    assert eval(f"dict{arguments}") == {**body, "stream": True}


def test_the_reference_has_every_route_and_keeps_the_staffs_for_them(client, staff):
    everything, public = text(staff.browser.get("/reference/")), text(client.get("/reference/"))
    for path, methods in openapi.description()["paths"].items():
        assert all(f"{method.upper()} {path} " in everything for method in methods)
    assert "messages[].role" in public and "/api/v1/pools" not in public
    assert "DELETE /api/v1/tiers/{id} Delete a tier" in everything


@pytest.mark.process
@pytest.mark.parametrize(("key", "exported"), [("dl-1", "[https://a.example dl-1]"), ("", "[ ]")])
def test_claude_code_is_pointed_at_us_only_together_with_our_key(key, exported):
    [pasted] = (each.code for each in snippets.agents("https://a.example", "m", 8192) if each.slug == "claude-code")
    stand_in = 'claude() { echo "[$ANTHROPIC_BASE_URL $ANTHROPIC_AUTH_TOKEN]"; }\n'
    # An interactive shell goes on after a line that fails.
    shell, variables = ["/bin/bash", "--norc", "-i"], {snippets.KEY_VARIABLE: key, "HISTFILE": "/dev/null"}
    done = subprocess.run(
        shell, input=stand_in + pasted, env=variables, capture_output=True, text=True, start_new_session=True
    )
    assert done.stdout.strip() == exported


def test_the_reference_lists_what_works_most_used_first_and_described():
    for operation in reference.sections()[0].operations:
        tables = dict(operation.tables)
        own = [field for field in tables["Body"] if "." not in field.name]
        assert own[0].name == "model" and own[1].name in ("messages", "input", "prompt", "query")
        assert all(field.description for field in own + tables["Answer"])
        assert not {"ignore_eos", "guided_json", "audio", "functions"} & {field.name for field in own}
        assert "usage.cost" in [field.name for field in tables["Answer"]] or operation.path.endswith("count_tokens")
