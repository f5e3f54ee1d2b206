"""The main job, on vLLM: sign up, redeem a code, stream, and pay exactly the cost."""

from decimal import Decimal

from tests.e2e import visits
from tests.support.calls import Api

MESSAGES = [{"role": "user", "content": "Write a Python function that adds two numbers."}]


def a_new_user_streams_an_answer(page, url, code, model):
    """Returns their `Api`, and the answer's usage."""
    visits.sign_up(page, url)
    visits.redeem(page, code)
    api = Api(url, visits.create_key(page, "Laptop"))
    before = api.balance()
    with api.sdk() as sdk:
        stream = sdk.chat.completions.create(model=model, messages=MESSAGES, temperature=0, max_tokens=32, stream=True)
        chunks = list(stream)
    usage, pieces = chunks[-1].usage, [chunk.choices[0].delta.content or "" for chunk in chunks]
    assert len(pieces) > 2 and "def " in "".join(pieces)
    assert usage.speculation["mode"] == "exact" and usage.speculation["acceptance_length"] > 2
    assert api.balance() == before - Decimal(str(usage.cost)) < before == 5
    return api, usage
