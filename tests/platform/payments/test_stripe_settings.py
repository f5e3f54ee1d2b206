import pytest

from draftline.core import environment
from draftline.core.errors import DraftlineError


@pytest.mark.parametrize(
    ("key", "secret", "named"),
    [
        ("pk_test_publishable", "whsec_a", "SECRET_KEY"),
        ("", "whsec_a", "SECRET_KEY"),
        ("sk_test_a", "", "WEBHOOK_SECRET"),
        ("sk_test_a", "we_endpoint", "WEBHOOK_SECRET"),
    ],
)
def test_a_wrong_or_missing_key_is_named(monkeypatch, key, secret, named):
    monkeypatch.setenv("DRAFTLINE_STRIPE_SECRET_KEY", key)
    monkeypatch.setenv("DRAFTLINE_STRIPE_WEBHOOK_SECRET", secret)
    with pytest.raises(DraftlineError, match=f"DRAFTLINE_STRIPE_{named} must be"):
        environment.stripe_keys()
