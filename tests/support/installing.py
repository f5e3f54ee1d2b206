"""An installation that is ready to sell."""

import subprocess
import sys

# In one process, since each of the four commands that an operator would use takes a second to start.
_SET_UP = """
import sys
from draftline.core import startup
startup.set_up_django()
startup.migrate()
from draftline.accounts import organisations
from draftline.keys import api_keys
from draftline.credit import adjustments
from draftline.catalogue import offers
from draftline.fleet.workers import adding
offers.offer_model("tiny", "main", None, input_price_nanos=10**9, output_price_nanos=2 * 10**9, context_length=8192)
adding.register(sys.argv[1], "main", None)
organisation = organisations.create("acme")
adjustments.grant(organisation, 10**9, None, reason="For a test")
print(api_keys.create(organisation, "Key", None)[1])
"""


def install(environment, worker):
    """Returns a key that has $1."""
    return subprocess.check_output(
        [sys.executable, "-P", "-c", _SET_UP, worker.url], env=environment, text=True
    ).strip()
