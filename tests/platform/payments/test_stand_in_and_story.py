import os
import re
import subprocess
import sys

import pytest
import stripe

from tests.support.stripe_stand_in.server import SECRET_KEY

COMMAND = [sys.executable, "-m", "tests.platform.payments.against_stripe"]


@pytest.mark.process
def test_the_command_for_stripes_test_mode_passes_against_the_stand_in(stand_in, pytestconfig):
    variables = os.environ | stand_in.variables() | {"DRAFTLINE_STRIPE_TAX": "on"}
    with subprocess.Popen(COMMAND, cwd=pytestconfig.rootpath, env=variables, stdout=subprocess.PIPE, text=True) as run:
        try:
            for line in run.stdout:
                if asked := re.match(r"Use card (\d+) at .*/(\w+)$", line):
                    with stand_in.lock:
                        stand_in.account.pay(asked[2], asked[1])
            assert (run.wait(), line) == (0, "All passed.\n")
        finally:
            run.kill()


@pytest.mark.process
def test_the_command_refuses_a_live_key(stand_in, pytestconfig):
    variables = os.environ | stand_in.variables() | {"DRAFTLINE_STRIPE_SECRET_KEY": "sk_live_standin"}
    run = subprocess.run(COMMAND, cwd=pytestconfig.rootpath, env=variables, capture_output=True, text=True)
    assert run.returncode == 1 and "A live key is refused" in run.stderr


def test_the_stand_in_refuses_what_stripes_description_does_not_allow(stand_in):
    client = stripe.StripeClient(SECRET_KEY, base_addresses={"api": stand_in.url}).v1
    for wrong in [
        {"payment_method_types": ["card"]},
        {"mode": "gift"},
        {"line_items": [{"quantity": "two"}]},
        {"line_items": [{"price_data": {"unit_amount": 500}}]},
    ]:
        with pytest.raises(stripe.InvalidRequestError):
            client.checkout.sessions.create(wrong)
    first, again = (client.customers.create({"name": "A"}, {"idempotency_key": "k"}) for _ in range(2))
    assert first.id == again.id
    with pytest.raises(stripe.IdempotencyError):
        client.customers.create({"name": "B"}, {"idempotency_key": "k"})
    assert len(stand_in.malformed) == 5
    stand_in.malformed.clear()
