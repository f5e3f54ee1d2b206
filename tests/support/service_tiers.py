"""Receipts of batch lines and flex requests, made without a gateway."""

BATCH_ID = f"batch_{'ab' * 16}"
_HALF_PRICE = {"input_price_nanos": 5 * 10**8, "cached_input_price_nanos": 5 * 10**8, "output_price_nanos": 10**9}

# Facts for `Person.spend`. Each costs 100,000 nano-dollars, or would have.
FLEX = {"service_tier": "flex", "discount_percent": 50, **_HALF_PRICE}
LINE = FLEX | {"service_tier": "batch", "batch_id": BATCH_ID}
DEFERRED = LINE | {"outcome": "deferred", "error_code": "gave_way"}
