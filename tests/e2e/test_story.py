"""The main job, on the real model: sign up, redeem a code, stream, and watch the balance fall."""

import json
import re
import shutil
from decimal import Decimal

import openai
import psutil
import pytest
import requests
from playwright.sync_api import expect

from draftline_billing.money import format_usd, parse_usd
from tests.e2e import installs, visits
from tests.support import programs
from tests.support.waiting import wait_until

MODEL = "smollm2-135m"
MESSAGES = [{"role": "user", "content": "Write a Python function that adds two numbers."}]

pytestmark = [pytest.mark.model, pytest.mark.timeout(1200)]


@pytest.fixture
def python(install, tmp_path):
    return install(tmp_path)


@pytest.mark.repeat
@pytest.mark.parametrize("install", [installs.from_git_url])
def test_an_install_from_a_git_url_serves_a_first_answer(site, new_page, complaints):
    site.start()
    a_developer_signs_up_and_runs_the_snippets(site, new_page())
    assert complaints == []


@pytest.mark.parametrize(
    "install", [installs.from_wheel, pytest.param(installs.from_checkout, marks=pytest.mark.repeat)]
)
def test_the_story(site, new_page, complaints):
    site.start()
    assert site.printed("Address") == site.url
    assert site.printed("Model").startswith(f"{MODEL}, with the drafter")
    assert re.match("cpu|cuda|mps", site.printed("Device"))
    page, admin_page = new_page(), new_page()

    secret = a_developer_signs_up_and_runs_the_snippets(site, page)
    with openai.OpenAI(base_url=f"{site.url}/v1", api_key=secret) as sdk:
        a_stream_is_charged_exactly_and_shows_on_the_open_page(site, page, sdk)
        a_race_has_the_same_text_twice_and_marks_the_right_guesses(page)
        the_admin_sets_a_password_and_raises_the_price(site, admin_page)
        spent_credit_gets_a_402(site, page, sdk)
        assert complaints == []

        page.reload()  # the balance on an open page can be a poll ahead of its requests
        before = credits(site, secret), site.printed("Promo code"), page.locator("#requests").inner_text()
        ctrl_c_stops_every_process(site)
        site.start()
        page.reload()
        expect(page.locator("#requests")).to_have_text(before[2], use_inner_text=True)
        assert (credits(site, secret), site.printed("Promo code")) == before[:2]
        signing_in, remedy, _ = site.printed("Admin").split("`")
        assert signing_in.startswith("sign in as admin@localhost") and "/console/" in signing_in
        assert remedy == "draftline admin create-admin admin@localhost"

        a_grant_from_the_admin_lets_the_same_key_go_on(site, admin_page, sdk)
    site.draftline("audit")
    ctrl_c_stops_every_process(site)


def a_developer_signs_up_and_runs_the_snippets(site, page):
    visits.sign_up(page, site.url)
    visits.redeem(page, f" {site.printed('Promo code').split()[0].lower()} ")
    expect(page.locator("#balance")).to_have_text("$5.00")
    secret = visits.create_key(page, "Laptop")
    assert visits.copy(page, "Copy the key") == secret

    programs.require(shutil.which("curl"), "curl")
    answer = json.loads(site.run("sh", input=visits.copy(page, "Copy the curl snippet")), parse_float=Decimal)
    assert answer["choices"][0]["message"]["content"].strip()
    streamed, _, cost = site.run(site.python, input=visits.copy(page, "Copy the Python snippet")).rpartition("Cost: $")
    assert streamed.strip()
    assert credits(site, secret)["balance"] == 5 - answer["usage"]["cost"] - Decimal(cost)

    page.reload()
    assert secret not in page.content()
    return secret


def a_stream_is_charged_exactly_and_shows_on_the_open_page(site, page, sdk):
    visits.open_tab(page, "Overview")
    expect(page.locator("#requests tbody tr")).to_have_count(2)
    page.evaluate("window.neverReloaded = true")
    chart_before = page.locator("#series").get_attribute("data-series")
    before = credits(site, sdk.api_key)["balance"]

    pieces = []
    for chunk in sdk.chat.completions.create(model=MODEL, messages=MESSAGES, temperature=0, max_tokens=32, stream=True):
        pieces.append(chunk.choices[0].delta.content or "")
        if usage := chunk.usage:
            after = credits(site, sdk.api_key)  # at once, before the stream is read to its end
    cost = Decimal(str(usage.cost))
    assert len(pieces) > 2 and "def " in "".join(pieces)
    assert cost == (usage.prompt_tokens * Decimal("0.10") + usage.completion_tokens * Decimal("0.40")) / 10**6
    assert (after["balance"], after["reserved"]) == (before - cost, 0)
    assert usage.timing["tokens_per_second"] > 0
    assert usage.speculation["acceptance_length"] > 1

    expect(page.locator("#balance")).to_have_text(shown(after["balance"]))
    expect(page.locator("#figure-spend")).to_have_text(shown(after["total_usage"]))
    expect(page.locator("#requests tbody tr")).to_have_count(3)
    expect(page.locator("#requests tbody tr").first).to_contain_text(shown(cost))
    assert page.locator("#series").get_attribute("data-series") != chart_before
    assert page.evaluate("window.neverReloaded")


def a_race_has_the_same_text_twice_and_marks_the_right_guesses(page):
    visits.open_tab(page, "Playground")
    visits.follow(page, "Race the drafter")
    page.get_by_label("Most tokens").fill("32")
    visits.press(page, "Race")
    expect(page.locator("#verdict")).to_contain_text("The texts are identical.")
    assert page.locator("#drafted mark").count() > 0 == page.locator("#plain mark").count()
    visits.open_tab(page, "Overview")


def the_admin_sets_a_password_and_raises_the_price(site, page):
    page.goto(re.search(r"http\S+", site.printed("Admin"))[0])
    for field in page.get_by_label("New password").all():
        field.fill(visits.PASSWORD)
    page.get_by_role("button", name="Set password").click()
    page.get_by_role("link", name="Admin", exact=True).click()
    visits.open_tab(page, "Models")
    page.get_by_role("link", name=MODEL, exact=True).click()
    page.get_by_label("Input price").fill("0")
    page.get_by_label("Output price").fill("1,000,000")  # a dollar a token
    page.get_by_role("button", name="Save model").click()
    expect(page.get_by_text("is saved")).to_be_visible()


def spent_credit_gets_a_402(site, page, sdk):
    def call():
        return sdk.chat.completions.create(model=MODEL, messages=MESSAGES, temperature=0, max_tokens=16)

    def refusal():
        try:
            call()
        except openai.APIStatusError as error:
            return error

    # Calls stay cheap until the gateway has learnt of the new price.
    wait_until(lambda: getattr(call().usage, "stopped_by", None) == "credit", "a call to be cut short", 120)
    error = wait_until(refusal, "a call to be refused", 120)
    assert (error.status_code, error.code) == (402, "insufficient_quota")
    assert f"{site.url}/credits/" in error.message
    left = credits(site, sdk.api_key)["balance"]
    assert 0 <= left < 1
    expect(page.locator("#balance")).to_have_text(shown(left))


def ctrl_c_stops_every_process(site):
    children = site.descendants()
    assert {"worker", "jobs", "serve"} <= {word for child in children for word in child.cmdline()}
    assert site.press_ctrl_c() == 0
    assert psutil.wait_procs(children, timeout=30)[1] == []
    assert "Traceback" not in site.output


def a_grant_from_the_admin_lets_the_same_key_go_on(site, page, sdk):
    before = credits(site, sdk.api_key)["balance"]
    page.goto(f"{site.url}/console/organisations/?q=developer@example.com")
    page.get_by_role("link", name="developer", exact=True).click()
    page.get_by_role("link", name="Grant credit").click()
    page.get_by_label("Amount").fill("10")
    page.get_by_label("Reason").fill("To go on with")
    page.get_by_role("button", name="Grant credit").click()
    expect(page.get_by_text("Granted $10.00")).to_be_visible()
    usage = sdk.chat.completions.create(model=MODEL, messages=MESSAGES, temperature=0, max_tokens=2).usage
    assert (usage.cost, usage.speculation["mode"]) == (2, "off")  # two tokens leave no room for a draft
    assert credits(site, sdk.api_key)["balance"] == before + 8


def credits(site, secret):
    answer = requests.get(f"{site.url}/v1/credits", headers={"authorization": f"Bearer {secret}"}, timeout=60)
    return answer.json(parse_float=Decimal)["data"]


def shown(dollars):
    return format_usd(parse_usd(f"{dollars:f}", allow_zero=True))
