"""Two gateway processes, 200 streams at once, and money for about five of them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

from tests.support.calls import Api, answer
from tests.support.cluster import Cluster

STREAMS = 200
REQUEST_NANOS = 10 * 1000 + 1000 * 2000
LIMIT_NANOS = 5 * REQUEST_NANOS + 777
# As a rule less than a prompt is left. But streams that stop at one instant each leave up to a chunk's worth.
LEFT_NANOS = REQUEST_NANOS // 20


def test_no_wallet_credit_line_or_budget_is_overspent_or_left_unused(tmp_path, own_postgres, own_redis):
    with closing(Cluster(tmp_path, own_postgres, own_redis)) as cluster:
        gateways = [cluster.gateway(), cluster.gateway()]
        cluster.worker("tiny", tokens=1000, tokens_a_chunk=3, seconds_a_chunk=0.002)
        keys = {
            "balance": cluster.organisation("wallet", LIMIT_NANOS),
            "credit line": cluster.organisation("line", 777, credit_line_nanos=LIMIT_NANOS - 777),
            "total budget": cluster.organisation("budget", 10**9, budget_nanos=LIMIT_NANOS),
        }
        cluster.wait()
        for limit, key in keys.items():
            apis = [Api(gateway.url, key) for gateway in gateways] * (STREAMS // 2)
            with ThreadPoolExecutor(STREAMS) as threads:
                results = list(threads.map(lambda api: answer(api.chat(stream=True)), apis))

            served = [result for result in results if result.status == 200]
            assert {result.status for result in results} <= {200, 402, 429}
            assert all(result.finish_reason in ("stop", "length") for result in served)
            for result in served:
                assert result.usage["cost"] * 10**9 == 10 * 1000 + len(result.text.split()) * 2000
            spent = sum(result.usage["cost"] for result in served)
            assert apis[0].get("/v1/credits")["total_usage"] == spent
            assert 0 <= LIMIT_NANOS - spent * Decimal(10**9) < LEFT_NANOS
            answer(apis[0].chat())  # takes the change, if there is any
            assert limit in answer(apis[0].chat()).error["message"]

        lowest = """SELECT min(balance_after_nanos + credit_line_nanos)
            FROM billing_ledgerentry JOIN billing_wallet AS wallet ON wallet.id = wallet_id"""
        assert cluster.sql(lowest)[0][0] >= 0
        assert cluster.audit().returncode == 0
