import os
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from draftline.fleet.pools import pools
from tests.e2e.visits import copy, follow, press
from tests.support.waiting import wait_until

at_a_desk = pytest.mark.parametrize("screen", ["desk"])

HOSTILE = """**Bold** <img src=x onerror=alert(1)> ![a picture](/static/tracker.png) [a link](javascript:alert(1))

| a |
|--:|
| 1 |

```python
print("<b>")
```"""


@pytest.fixture
def page(worker, owner, visit):
    owner.give("5")
    pools.change(worker.row.pool, None, drafter="tiny-dflash2")
    return visit(owner, "/playground/")


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    press(page, "Send")


@at_a_desk
def test_an_answer_is_markdown_that_runs_and_loads_nothing_and_the_chat_becomes_code(page, worker, check):
    worker.script.text = HOSTILE
    page.get_by_label("System prompt").fill("Be brief")
    page.get_by_label("Temperature").fill("0.5")
    send(page, "<i>First</i>")
    expect(page.locator(".answer .about")).to_contain_text("Receipt")
    expect(page.locator(".markdown strong")).to_have_text("Bold")
    expect(page.locator(".markdown pre")).to_have_text('print("<b>")')
    expect(page.locator("#messages :is(img, i, b, [href^=javascript])")).to_have_count(0)
    check(page, "playground-markdown")

    send(page, "Second")
    expect(page.get_by_role("link", name="Receipt")).to_have_count(2)
    sent = worker.requests[-1][1]
    assert [each["content"] for each in sent["messages"]] == ["Be brief", "<i>First</i>", HOSTILE, "Second"]
    press(page, "Copy as code")
    code = copy(page, "Copy the Python snippet")
    assert sent["temperature"] == 0.5 and "temperature=0.5" in code and '"Second"' in code
    check(page, "playground-code")


@at_a_desk
def test_stop_ends_the_workers_run_and_a_failure_gives_the_question_back(page, worker, owner, complaints):
    worker.script.pause_after = 2
    send(page, "Go on for ever")
    expect(page.locator(".markdown")).to_contain_text("word word")
    press(page, "Stop")
    expect(page.locator(".answer .about")).to_contain_text(re.compile(r"Stopped · 6 tokens.* \$0\.000021 · Receipt"))
    complaints[:] = [each for each in complaints if "404" not in each]  # it may ask for the receipt too soon
    wait_until(lambda: worker.dropped and owner.organisation.receipts.filter(outcome="hung_up"), "the worker to stop")

    send(page, too_long := "word " * 9000)
    expect(page.get_by_role("alert")).to_contain_text("maximum context length")
    expect(page.get_by_label("Message", exact=True)).to_have_value(too_long)
    assert "400" in complaints.pop()


@at_a_desk
def test_a_race_runs_in_turn_with_one_seed_and_tells_whether_the_texts_are_the_same(page, worker, check):
    follow(page, "Race the drafter")
    expect(page.get_by_role("alert")).to_contain_text("cannot switch a drafter off")
    expect(page.get_by_role("button", name="Race")).to_be_disabled()

    honoured = ["speculation", "seed", "temperature", "max_tokens", "reproducible"]
    pools.change(worker.row.pool, None, supported_parameters=honoured)
    page.reload()
    parts = {"drafter": {"steps": 2, "drafted": 8, "accepted": 3}, "copy": {"steps": 2, "drafted": 20, "accepted": 5}}
    worker.script.proposers, worker.script.figures = tuple(parts), {"proposers": parts}
    press(page, "Try an edit")
    press(page, "Race")
    expect(page.locator("#verdict")).to_contain_text("The texts are identical.")
    expect(page.locator("#drafted mark")).to_have_class(["drafter", "copy"] * 2)
    legend = ["Drafter 3 kept of 8", "Copied 5 kept of 20", "Model 4 of its own"]
    expect(page.locator("#proposers li")).to_have_text(legend)
    expect(page.locator("#drafted mark.copy").first).to_have_css("text-decoration-style", "dashed")
    (_, first), (_, second) = worker.requests
    assert first["messages"][0]["content"].endswith("give the whole code again.")
    assert (first["seed"], second["speculation"], worker.most_running) == (second["seed"], {"mode": "off"}, 1)
    check(page, "race")

    worker.script.reply = lambda body: {"word": "work "} if body["speculation"]["mode"] == "off" else {}
    press(page, "Race")
    expect(page.locator("#verdict")).to_contain_text("The texts differ, from character 4. They should not")


@pytest.mark.parametrize("screen", ["phone"], ids=["narrow"])
def test_a_race_stays_on_the_screen_keeps_the_chat_and_becomes_code_that_runs(page, worker, owner, check):
    pools.change(worker.row.pool, None, supported_parameters=["speculation", "seed", "temperature", "max_tokens"])
    page.set_viewport_size({"width": 390, "height": 560})
    page.reload()
    send(page, "Remember me")
    expect(page.locator(".answer .about")).to_contain_text("Receipt")
    follow(page, "Race the drafter")
    worker.script.pause_after = 1
    press(page, "Race")
    expect(page.locator("#drafted pre")).to_contain_text("word")
    expect(page.locator("#drafted")).to_be_in_viewport(ratio=1)
    worker.script.resume.set()
    expect(page.locator("#verdict")).to_contain_text("identical")
    expect(page.locator("#verdict")).to_be_in_viewport()
    seed = worker.requests[-1][1]["seed"]

    press(page, "Copy as code")
    expect(page.locator("#code")).to_contain_text("export DRAFTLINE_API_KEY=YOUR_KEY")
    check(page, "race-code")
    for slug, program in (("curl", "sh"), ("python", sys.executable)):
        code = page.locator(f"#snippet-{slug}").text_content().replace('"exact"', '"off"')
        variables = {"PATH": os.environ["PATH"], "DRAFTLINE_API_KEY": owner.secret}
        subprocess.run([program, "-c", code], env=variables, check=True, capture_output=True)
        sent, receipt = worker.requests[-1][1], owner.organisation.receipts.latest("pk")
        assert (sent["speculation"], sent["seed"], receipt.streamed, receipt.key) == (
            {"mode": "off"},
            seed,
            True,
            owner.key,
        )
    press(page, "Close")
    follow(page, "Chat")
    expect(page.locator(".question")).to_have_text("Remember me")
    expect(page.get_by_label("Most tokens")).to_have_value("512")


@at_a_desk
def test_an_idle_page_asks_only_for_live_updates_and_within_half_a_second_of_each_answer(page):
    asked = []
    page.on("request", lambda request: asked.append(request.url) if "/live/" in request.url else None)
    page.clock.install()
    page.reload()
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 1)
    page.evaluate(
        "() => { const later = setTimeout; window.setTimeout = (act, ms) => later(act, (window.rest = ms)); }"
    )
    for _ in range(3):
        page.evaluate("window.rest = 0")
        page.clock.run_for(500)
        assert wait_until(lambda: page.evaluate("window.rest"), "the next poll to be set") <= 500
    assert asked and all("/live/pulse" in each for each in asked)
