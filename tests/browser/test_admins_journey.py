from django.apps import apps
from django.contrib.auth.management import create_permissions
from playwright.sync_api import expect

from draftline.accounts import tiers
from draftline.fleet.workers import controls, uptime
from draftline.ops.pool_check import runs
from draftline.promos import campaigns, redeeming
from draftline.usage import audit_runs
from tests.e2e.visits import copy, follow, open_tab, press
from tests.platform.payments.shopping import at_once
from tests.support.people import person
from tests.web.test_own_site import picture


def test_the_fleet_a_model_a_campaign_and_a_customer_are_run_without_a_shell(worker, staff, owner, visit, check):
    owner.give("5")
    owner.spend()
    page = visit(staff)
    page.get_by_label("Account", exact=True).click()
    press(page, "Admin console", "link")
    uptime.record(worker.row.pk, {"tokens_per_second": 912, "acceptance_length": 3.1})
    expect(page.locator("#fleet .figures")).to_contain_text("912")  # with no reload
    check(page, "fleet")
    press(page, f"Drain {worker.url}")
    expect(page.locator("#fleet")).to_contain_text("Drained", timeout=15_000)
    controls.remove(worker.row, None)

    follow(page, "New pool")
    page.get_by_label("Name").fill("h100")
    press(page, "Create pool")
    assert copy(page, "Copy the command").startswith("DRAFTLINE_JOIN_TOKEN=dlj_")
    check(page, "join-command")
    follow(page, "Go to the pool")
    page.get_by_label("Most workers").fill("4")
    press(page, "Save settings")
    follow(page, "Add a published one")
    page.get_by_label("Hub id").fill("acme/tiny-dflash2")
    press(page, "Add drafter")
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Roll out v1")
    expect(page.locator("#drafters")).to_contain_text("Current")
    check(page, "pool")
    follow(page, "Add a worker")
    page.get_by_label("Address").fill(worker.url)
    press(page, "Add worker")

    open_tab(page, "Models")
    follow(page, "New model")
    for label, value in (("Name", "big"), ("Input price", "0.2"), ("Output price", "1"), ("Context length", "4096")):
        page.get_by_label(label, exact=True).fill(value)
    page.get_by_label("h100").check()
    check(page, "new-model")
    press(page, "Save model")
    expect(page.locator("#offers")).to_contain_text("bigPublic")
    check(page, "offers")

    open_tab(page, "Campaigns")
    follow(page, "New campaign")
    page.get_by_label("Code", exact=True).fill("LAUNCH")
    page.get_by_label("Amount").fill("5")
    check(page, "new-campaign")
    press(page, "Create campaign")
    expect(page.locator("#link")).to_contain_text("/signup?promo=LAUNCH")
    check(page, "campaign")

    open_tab(page, "Organisations")
    check(page, "organisations")
    follow(page, "owner")
    follow(page, "Grant credit")
    page.get_by_label("Amount").fill("10")
    page.get_by_label("Reason").fill("A trial")
    page.get_by_role("button", name="Grant credit").dblclick()
    for link, button in (("Refund", "Refund"), ("Revoke For a test", "Revoke"), ("Suspend", "Suspend")):
        follow(page, link)
        page.get_by_label("Reason").fill("As agreed")
        press(page, button)
    expect(page.locator("#wallet")).to_contain_text("$10.0002")
    check(page, "organisation")

    open_tab(page, "Money")
    press(page, "Audit now")
    expect(page.locator("#audit")).to_contain_text("waits for the jobs")
    audit_runs.run_if_due()
    expect(page.locator("#audit")).to_contain_text("The books balance")
    check(page, "money")


def test_tiers_groups_and_users_are_run_in_the_console(worker, staff, owner, visit, check):
    page = visit(staff, "/console/tiers/new/")
    page.get_by_label("Name").fill("Gold")
    press(page, "Create tier")
    check(page, "tiers")
    follow(page, "Change Gold")
    page.get_by_label("Requests a minute").fill("7")
    tiers.save(tiers.find("Gold"), None, requests_per_minute=5, tokens_per_minute=900)
    press(page, "Save tier")
    expect(page.get_by_role("alert")).to_contain_text("is now “5”")
    check(page, "rival-change")
    page.get_by_label("Requests at once").fill("2")
    press(page, "Save tier")
    expect(page.locator("#tiers")).to_contain_text("7 requests a minute, 900 tokens a minute, 2 requests at once")

    create_permissions(apps.get_app_config("accounts"), verbosity=0)  # an earlier test's flush took them
    open_tab(page, "Groups")
    follow(page, "New group")
    page.get_by_label("Name", exact=True).fill("Support")
    page.get_by_label("Can view tier").check()
    check(page, "new-group")
    press(page, "Create group")
    open_tab(page, "Users")
    follow(page, owner.user.email)
    page.get_by_label("Support").check()
    check(page, "user")
    press(page, "Save access")
    check(page, "users")
    press(page, f"Make a password link: {owner.user.email}")
    assert "/password/reset/key/" in copy(page, "Copy the link")
    check(page, "password-link")

    page.goto(f"/console/fleet/pools/{worker.row.pool_id}/settings/")
    check(page, "pool-settings")
    page.goto(f"/console/campaigns/{campaigns.create('BATCH', None, amount_nanos=10**9, batch=3).pk}/")
    check(page, "batch")


def test_a_launch_is_prepared_without_a_shell(worker, staff, visit, check):
    campaigns.create("LAUNCH", None, amount_nanos=5 * 10**9)
    for number in range(3):
        redeeming.redeem(person(f"bot{number}@farm.example").organisation, "LAUNCH", None, f"10.0.{number}.1")
    page = visit(staff, "/console/site/")
    page.get_by_label("Site name").fill("Two Servers")
    page.get_by_label("Logo").set_input_files({"name": "a.png", "mimeType": "image/png", "buffer": picture((90, 60))})
    press(page, "Save details")
    follow(page, "Write the terms of service")
    page.get_by_label("Text").fill("## Use\n\nBe **kind**.\n\n- Pay what you owe.")
    press(page, "Publish")
    follow(page, "Post an incident")
    page.get_by_label("Message").fill("Answers are slow while we replace a GPU.")
    press(page, "Post")
    check(page, "site")
    for address in ("/legal/terms/", "/status/", "/accounts/signup/"):
        check(visitor := visit(path=address), "branded" + address.replace("/", "-")[:-1])
        visitor.close()
    follow(page, "Resolve")
    press(page, "Resolve")

    open_tab(page, "Health")
    expect(page.locator("#findings")).to_contain_text("Start draftline jobs")
    check(page, "health")

    open_tab(page, "Fleet")
    follow(page, "main")
    follow(page, "Check")
    controls.set_concurrency(worker.row, None, max_concurrency=4)
    press(page, "Run the check")
    expect(page.locator("#check")).to_contain_text("waits for the jobs")
    at_once(runs.run_next)  # in a thread, as Playwright has this one's event loop
    expect(page.locator("#check canvas")).to_have_count(4)
    check(page, "pool-check")

    open_tab(page, "Models")
    follow(page, "Prices of tiny")
    page.get_by_label("Output price").fill("3")
    press(page, "Schedule")
    check(page, "prices")
    page.goto("/models/")
    expect(page.locator(".model")).to_contain_text("output $3.00")

    page.goto("/console/campaigns/")
    follow(page, "Related sign-ups")
    check(page, "clusters")
    follow(page, "farm.example")
    expect(page.locator("#preview h2")).to_have_text("3 grants, with $15.00 left")
    page.get_by_label("Revoke from bot0").uncheck()
    expect(page.locator("#preview h2")).to_have_text("2 grants, with $10.00 left")
    page.get_by_label("Reason").fill("Farming")
    check(page, "cluster")
    press(page, "Revoke those ticked")
    expect(page.get_by_text("Revoked $10.00")).to_be_visible()
