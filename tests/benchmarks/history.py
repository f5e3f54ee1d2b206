"""The rows that many requests of one organisation would have left on PostgreSQL, made in SQL for speed."""

DAYS, KEYS, MODELS = 30, 5, 2
_SUMS = "prompt_tokens cached_tokens completion_tokens cost_nanos written_off_nanos decode_ms decode_tokens steps drafted accepted".split()  # noqa: E501, SIM905
_PRICES = "input_price_nanos, cached_input_price_nanos, output_price_nanos"
# It prints a session of the owner, who is also staff.
SET_UP = f"""
from django.test import Client
from draftline.accounts import organisations
from draftline.keys import api_keys
from draftline.accounts.models import User
from draftline.catalogue import offers
from draftline.promos import campaigns, redeeming
user = User.objects.create_user("ada@example.com", is_staff=True, is_superuser=True)
organisation = organisations.create("Acme", owner=user)
campaigns.create("LAUNCH", None, amount_nanos=5000 * 10**9)
redeeming.redeem(organisation, "LAUNCH", user)
for name in ("Production", "Staging", "Support bot", "Code review", "Laptop", "Unused"):
    api_keys.create(organisation, name, user)
for n in range({MODELS}):
    terms = dict(input_price_nanos=10**8, output_price_nanos=4 * 10**8, context_length=131072)
    offers.offer_model(f"model-{{n}}", f"pool-{{n}}", None, **terms)
client = Client()
client.force_login(user)
print(client.cookies["draftline_session"].value)"""


def fill(cluster, requests, days=DAYS, until="now()"):
    """After `SET_UP`. Wallet 1 has one grant and the keys 1 to 5, of which the first uses only model-0.

    Each day has a busy and a quiet half, and 1 request in 200 fails.
    """
    cluster.sql(f"""
        SELECT setseed(0);
        INSERT INTO usage_receipt
            (request_id, response_id, organisation_id, key_id, model, pool, streamed, sampling, "user", outcome,
             finish_reason, stopped_by, error_code, prompt_tokens, cached_tokens, completion_tokens, estimated,
             input_price_nanos, cached_input_price_nanos, output_price_nanos, cost_nanos, written_off_nanos, queue_ms,
             first_token_ms, decode_ms, decode_tokens, speculation_mode, drafter, steps, drafted, accepted,
             admitted_at, settled_at, rolled_up, tag, model_id)
        SELECT 'req_' || id, 'chatcmpl-' || id, 1, 1 + n % {KEYS}, 'model-' || model, 'pool-' || model, true,
            '{{"temperature": 0.6}}', 'user-' || n % 1000, CASE WHEN fails THEN 'failed' ELSE 'completed' END, 'stop',
            '', CASE WHEN fails THEN 'worker_failed' ELSE '' END, input, 0, output, false, 1e8, 1e8, 4e8,
            CASE WHEN fails THEN 0 ELSE 100 * input + 400 * output END, 0, 5, 60 * exp(2 * random()),
            output * 4 * exp(random()), output - 1, 'exact', 'pool-' || model || ':v1', output / 3, 2 * output,
            output - output / 3 - 1, at, at, true, 'tag-' || n % 7, 1000 + model
        FROM (
            SELECT n, lpad(to_hex(n), 32, '0') AS id,
                floor(random() * {MODELS}) * sign(n % {KEYS}) AS model,
                random() < 0.005 AS fails,
                (50 + random() * 2000)::int AS input, (9 + random() * 400)::int AS output,
                {until} - (day + 0.1 * sin(2 * pi() * day)) * interval '1 day' AS at
            FROM (SELECT n, {days}.0 * ({requests} - n) / {requests} AS day FROM generate_series(1, {requests}) n) days
        ) past ORDER BY n;
        INSERT INTO billing_ledgerentry
            (wallet_id, kind, amount_nanos, balance_after_nanos, idempotency_key, description, grant_shares, created_at)
        SELECT 1, 'charge', -cost_nanos, (SELECT amount_nanos FROM billing_grant) - sum(cost_nanos) OVER (ORDER BY id),
            'charge:' || request_id, model, jsonb_build_array(jsonb_build_array(1, -cost_nanos)), settled_at
        FROM usage_receipt WHERE cost_nanos > 0 ORDER BY id;
        INSERT INTO billing_spend (wallet_id, spender, day, spent_nanos)
        SELECT 1, spender, settled_at::date, sum(cost_nanos)
        FROM usage_receipt, unnest(array['', 'key:' || key_id]) AS spender GROUP BY 2, 3;
        UPDATE billing_wallet SET spent_nanos = (SELECT sum(cost_nanos) FROM usage_receipt) WHERE id = 1;
        UPDATE billing_wallet SET balance_nanos = balance_nanos - spent_nanos;
        UPDATE billing_grant SET remaining_nanos = (SELECT balance_nanos FROM billing_wallet WHERE id = 1);
        {"".join(map(_rollups, ("minute", "hour", "day")))}
        INSERT INTO usage_monthlycharge (organisation_id, month, key_id, model, {_PRICES}, requests,
            {", ".join(_SUMS[:5])})
        SELECT 1, date_trunc('month', settled_at, 'UTC')::date, key_id, model, {_PRICES}, count(*),
            {", ".join(f"sum({it})" for it in _SUMS[:5])}
        FROM usage_receipt WHERE outcome = 'completed' GROUP BY 2, 3, 4, 5, 6, 7;
        INSERT INTO usage_attribution (organisation_id, period, starts_on, key_id, model, "user", tag, model_id,
            requests, {", ".join(_SUMS[:4])})
        SELECT 1, period, date_trunc(period, settled_at, 'UTC')::date, key_id, model, "user", tag, model_id, count(*),
            {", ".join(f"sum({it})" for it in _SUMS[:4])}
        FROM usage_receipt, unnest(array['day', 'month']) AS period GROUP BY 2, 3, 4, 5, 6, 7, 8;
        ANALYZE""")


def _rollups(period):
    def histogram(values):
        buckets = f"SELECT round(8 * ln(value) / ln(2))::int AS bucket, count(*) FROM unnest({values}) value GROUP BY 1"
        return f"(SELECT jsonb_object_agg(bucket, count) FROM ({buckets}) buckets)"

    return f"""
        INSERT INTO usage_rollup (period, starts_at, organisation_id, key_id, model, pool, drafter, requests, errors,
            {", ".join(_SUMS)}, first_token_histogram, speed_histogram, model_id)
        SELECT '{period}', at, 1, key_id, model, pool, drafter, requests, errors, {", ".join(_SUMS)},
            {histogram("firsts")}, {histogram("speeds")}, model_id
        FROM (
            SELECT date_trunc('{period}', settled_at, 'UTC') AS at, key_id, model, pool, drafter, count(*) AS requests,
                count(*) FILTER (WHERE outcome = 'failed') AS errors, {", ".join(f"sum({it}) AS {it}" for it in _SUMS)},
                array_agg(first_token_ms) AS firsts, array_agg(1000 * decode_tokens / decode_ms) AS speeds,
                model_id
            FROM usage_receipt GROUP BY 1, 2, 3, 4, 5, model_id
        ) cells ORDER BY at;"""
