import subprocess
import sys

import pytest

from draftline.core.errors import DraftlineError
from draftline.server import production
from tests.deployment.production import SAFE, safe_environment
from tests.support.commands import embedded_environment, one_line_of, run

pytestmark = pytest.mark.process


@pytest.fixture
def safe(monkeypatch):
    for name, value in SAFE.items():
        monkeypatch.setenv(name, value)
    production.refuse_if_unsafe()
    return monkeypatch


def test_a_bare_production_start_names_every_remedy_at_once(tmp_path):
    message = one_line_of(run({**embedded_environment(tmp_path), "DRAFTLINE_ENV": "production"}, "migrate"))
    assert [name for name in SAFE if name not in message] == ["DRAFTLINE_ENV", "DRAFTLINE_ALLOWED_HOSTS"]
    assert not list(tmp_path.glob("*.sqlite3"))


def test_a_misspelt_mode_is_not_taken_for_a_local_one(tmp_path):
    result = run({**embedded_environment(tmp_path), "DRAFTLINE_ENV": "prod"}, "migrate")
    assert "DRAFTLINE_ENV must be one of local, production" in one_line_of(result)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DRAFTLINE_SECRET_KEY", "0123456789" * 4),
        ("DRAFTLINE_SECRET_KEY", "ab" * 40),
        ("DRAFTLINE_SECRET_KEY", "django-insecure-" + "0123456789" * 5),
        ("DRAFTLINE_WORKER_API_KEY", "change-me"),
        ("DRAFTLINE_METRICS_TOKEN", "change-me"),
        ("DRAFTLINE_PUBLIC_URL", "http://llm.example.com"),
        ("DRAFTLINE_ALLOWED_HOSTS", "gateway, *"),
        ("DRAFTLINE_TRUSTED_PROXIES", "10.0.0.0/8, 0.0.0.0/0"),
        ("DRAFTLINE_TRUSTED_PROXIES", "::/0"),
        ("DRAFTLINE_SMTP_URL", "smtp://user:password@mail.example.com"),
        ("DRAFTLINE_STRIPE_API_URL", "http://stripe.example.com"),
        ("DRAFTLINE_SSO_PRIVATE_ISSUERS", "https://id.example.com, http://id.example.org"),
        ("DRAFTLINE_STAFF_SSO_ISSUER", "http://id.example.com"),
    ],
)
def test_one_unsafe_setting_is_named_and_its_value_is_not(safe, name, value):
    safe.setenv(name, value)
    with pytest.raises(DraftlineError, match=name) as refusal:
        production.refuse_if_unsafe()
    assert "(2)" not in refusal.value.message
    assert value not in refusal.value.message


def test_django_finds_nothing_to_warn_a_deployment_of(tmp_path):
    check = [sys.executable, "-P", "-m", "django", "check", "--deploy", "--fail-level", "WARNING"]
    environment = safe_environment(tmp_path, DJANGO_SETTINGS_MODULE="draftline.server.settings")
    result = subprocess.run(check, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "no issues (2 silenced)" in result.stdout
