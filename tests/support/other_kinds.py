"""The manual's models that embed, rerank and see, on scripted workers."""

from contextlib import ExitStack, closing, contextmanager

from draftline.catalogue import offers
from draftline.fleet.models import Pool
from draftline.fleet.workers import adding
from tests.support.scripted_worker import ScriptedWorker

_TRAITS = {
    "all-minilm-l6-v2": {"kind": "embedding"},
    "ms-marco-minilm-l6-v2": {"kind": "rerank"},
    "smolvlm-256m": {"image_tokens": 300},
}


@contextmanager
def other_kinds_on_offer(reply=None):
    with ExitStack() as stack:
        for name, traits in _TRAITS.items():
            worker = stack.enter_context(closing(ScriptedWorker(reply=reply)))
            Pool.objects.create(name=name, **traits)
            offers.offer_model(name, name, None, input_price_nanos=10**8, output_price_nanos=0, context_length=8192)
            adding.register(worker.url, name, None)
        yield
