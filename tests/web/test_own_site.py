import io
import re
from contextlib import closing

import pytest
from django.test import Client
from PIL import Image

from draftline.accounts.models import UnsentVerification, User
from draftline.outbox import verifications
from draftline.site import policies, profile
from tests.support.mail_server import MailServer
from tests.web.reading import element, elements, submit, text
from tests.web.test_second_factor_and_providers import github, through_github  # noqa: F401

NEWCOMER = {"email": "new@example.com", "password1": "a long password"}


def picture(size, form="PNG"):
    Image.new("RGB", size, "red").save(file := io.BytesIO(), form)
    return file.getvalue()


def upload(content):
    (file := io.BytesIO(content)).name = "logo.png"
    return file


@pytest.fixture
def smtp(settings, db):
    with closing(MailServer()) as server:
        settings.MAIL_ENABLED, settings.ACCOUNT_EMAIL_VERIFICATION = True, "mandatory"
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.EMAIL_HOST, settings.EMAIL_PORT = server.server_address
        yield server


def test_the_name_logo_and_support_address_are_on_pages_and_in_mail(staff, client, mail):
    fields = {
        "name": "<i>Acme\nAI",
        "support_email": "help@acme.example",
        "logo": upload(picture((2000, 1000), "JPEG")),
    }
    assert "are saved" in text(staff.browser.post("/console/site/", fields, follow=True))
    page = client.get("/status/")
    assert "Draftline" not in page.text and "&lt;i&gt;Acme AI" in page.text and "mailto:help@acme.example" in page.text
    [address] = {each["src"] for each in elements(page) if each["tag"] == "img"}
    assert Image.open(io.BytesIO(client.get(address).content), formats=["PNG"]).size == (384, 192)
    client.post("/accounts/signup/", NEWCOMER)
    assert mail[0].subject.startswith("[<i>Acme AI] ") and "Hello from <i>Acme AI" in mail[0].body
    assert staff.browser.delete("/api/v1/site/logo").status_code == 204 and client.get(address).status_code == 404


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'<svg xmlns="http://www.w3.org/2000/svg"><script/></svg>', "not a whole PNG"),
        (picture((64, 64))[:-30], "not a whole PNG"),
        (picture((8, 8), "TIFF"), "not a whole PNG"),
        (picture((4097, 1)), "4,096 pixels"),
        (picture((8, 8)) + bytes(1 << 20), "1 MiB"),
    ],
    ids=range(5),
)
def test_a_logo_that_is_too_large_or_no_raster_image_is_refused(staff, content, cause):
    assert cause in staff.browser.put("/api/v1/site/logo", content, "image/png").json()["error"]["message"]
    page = staff.browser.post("/console/site/", {"name": "Acme", "logo": upload(content)})
    assert cause in text(page, "id_logo_error") and element(page, "id_name")["value"] == "Acme"
    assert profile.read().name == "Draftline"


def test_a_sign_up_accepts_the_versions_that_it_was_shown(staff, client):
    submit(staff.browser, "/console/site/legal/terms/", text="# One <script>\n\n![x](http://x/y.png) **Be kind**")
    policies.publish("privacy", "Private", None)
    shown = element(client.get("/accounts/signup/"), "id_accepts")["value"]
    assert "Tick the box" in text(client.post("/accounts/signup/", NEWCOMER), "id_accepts_error")
    for _ in range(2):
        staff.browser.post("/api/v1/policies", {"kind": "terms", "text": "Two"}, "application/json")
    page = client.post("/accounts/signup/", {**NEWCOMER, "accepts": shown})
    assert "have just changed" in text(page, "id_accepts_error") and "checked" not in element(page, "id_accepts")
    client.post("/accounts/signup/", {**NEWCOMER, "accepts": element(page, "id_accepts")["value"]})
    accepted = User.objects.get(email=NEWCOMER["email"]).acceptances.values_list("policy__kind", "policy__version")
    assert sorted(accepted) == [("privacy", 1), ("terms", 2)]
    first = client.get("/legal/terms/1/")
    assert "You accepted version 2" in text(first) and "One <script>" in text(first, "policy")
    assert "<strong>Be kind" in first.text and "y.png" not in [each.get("src", "")[-5:] for each in elements(first)]
    assert client.get("/legal/refunds/").status_code == client.get("/legal/terms/3/").status_code == 404


def test_github_is_no_way_round_the_terms_or_a_pause(client, db, github):  # noqa: F811
    policies.publish("terms", "Be kind", None)
    profile.change(None, sign_ups_paused=True)
    assert "Sign-ups are paused" in text(through_github(client, client.get("/accounts/login/")))
    profile.change(None, sign_ups_paused=False)
    form = through_github(client, client.get("/accounts/login/"))
    assert not User.objects.exists()
    client.post(
        "/accounts/3rdparty/signup/", {"email": "octo@example.com", "accepts": element(form, "id_accepts")["value"]}
    )
    assert User.objects.get().acceptances.count() == 1


def test_a_pause_stops_sign_ups_and_nobody_else(staff, owner, client):
    staff.browser.post("/console/site/sign-ups/pause/")
    assert "Sign-ups are paused" in text(client.post("/accounts/signup/", NEWCOMER))
    assert owner.browser.get("/keys/").status_code == 200 and User.objects.count() == 2
    staff.browser.patch("/api/v1/site", {"sign_ups_paused": False}, "application/json")
    assert "First steps" in text(client.post("/accounts/signup/", NEWCOMER, follow=True))


def test_an_incident_is_a_banner_until_it_is_resolved_and_the_status_page_keeps_it(staff, owner, client):
    submit(staff.browser, "/console/site/incidents/new/", message="Slow <answers>")
    assert all("Incident. Slow <answers>" in text(each.get("/")) for each in (client, owner.browser))
    [incident] = staff.browser.get("/api/v1/incidents").json()["data"]
    submit(staff.browser, f"/console/site/incidents/{incident['id']}/resolve/", resolution="A GPU failed.")
    assert "Slow" not in text(client.get("/"))
    assert re.search("Slow <answers> A GPU failed.*Resolved", text(client.get("/status/"), "incidents"))


def test_broken_mail_strands_nobody_in_silence(smtp, client):
    smtp.is_down = True
    page = client.post("/accounts/signup/", NEWCOMER)
    assert page.status_code == 503 and "will write to new@example.com" in text(page)
    assert "Try again in a few minutes" in text(
        Client().post("/accounts/password/reset/", {"email": NEWCOMER["email"]})
    )
    verifications.send_due()
    smtp.is_down = False
    UnsentVerification.objects.update(next_attempt_at=UnsentVerification.objects.get().created_at)
    for _ in range(2):
        verifications.send_due()
    [message] = smtp.received
    client.post(re.search(r"/accounts/confirm-email/\S+", message.get_content())[0])
    signed_in = client.post(
        "/accounts/login/", {"login": NEWCOMER["email"], "password": NEWCOMER["password1"]}, follow=True
    )
    assert "First steps" in text(signed_in)


def test_an_address_that_the_mail_server_refuses_is_named(smtp, client):
    smtp.refusals[NEWCOMER["email"]] = "550 No such user"
    assert "refused the address new@example.com" in text(client.post("/accounts/signup/", NEWCOMER))
    assert not UnsentVerification.objects.exists()
