"""Runs `story.py` against Stripe's test mode, in a throwaway installation. docs/running/payments.md says how."""

import os
import tempfile

from draftline.core import startup
from draftline.core.errors import DraftlineError
from draftline_billing.errors import BillingError


def main():
    if not os.environ.get("DRAFTLINE_STRIPE_SECRET_KEY", "").strip().startswith(("sk_test_", "rk_test_")):
        raise SystemExit("Set DRAFTLINE_STRIPE_SECRET_KEY to a test key (sk_test_...). A live key is refused.")
    for name in list(os.environ):  # an operator's own settings must never aim this at real data
        if name.startswith(("DRAFTLINE_", "DATABASE_URL", "REDIS_URL")) and not name.startswith("DRAFTLINE_STRIPE_"):
            del os.environ[name]
    with tempfile.TemporaryDirectory(prefix="draftline-stripe-") as folder:
        os.environ.update(DRAFTLINE_DATA_DIR=folder, DRAFTLINE_STRIPE_WEBHOOK_SECRET="whsec_unused")
        try:
            startup.open_database()
            from tests.platform.payments.story import Story

            Story(pause_seconds=0.05 if os.environ.get("DRAFTLINE_STRIPE_API_URL") else 3).tell()
        except (BillingError, DraftlineError) as error:
            raise SystemExit(f"FAILED: {error}") from None
    print("All passed.")


if __name__ == "__main__":
    main()
