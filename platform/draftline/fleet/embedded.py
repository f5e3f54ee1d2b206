"""The worker that `draftline up` runs. Its address changes at each start; its model keeps what an admin set."""

from django.db import transaction

from draftline.fleet import offers
from draftline.fleet.models import Model, Worker
from draftline_billing.money import parse_usd

FIRST_INPUT_PRICE_NANOS = parse_usd("0.10")
FIRST_OUTPUT_PRICE_NANOS = parse_usd("0.40")


@transaction.atomic
def register(url: str, name: str, context_length: int, max_concurrency: int) -> Model:
    pool = offers.pool_named(f"local-{name}"[:100])
    pool.served_model = name
    pool.save()
    model = Model.objects.filter(name__iexact=name).first()
    if model is None:
        model, _ = offers.offer_model(
            name,
            pool.name,
            None,
            input_price_nanos=FIRST_INPUT_PRICE_NANOS,
            output_price_nanos=FIRST_OUTPUT_PRICE_NANOS,
            context_length=context_length,
        )
    model.pools.add(pool)
    withdraw()
    Worker.objects.create(pool=pool, url=url, max_concurrency=max_concurrency, embedded=True)
    return model


def withdraw() -> None:
    Worker.objects.filter(embedded=True).delete()
