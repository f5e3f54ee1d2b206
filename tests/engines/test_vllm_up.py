"""`draftline up --preset smollm2-135m`, as an operator first tries it."""

import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from tests.e2e.running import Site
from tests.engines import story
from tests.engines.fleet import START_SECONDS, engine_core_of
from tests.engines.servers import VLLM_PROGRAM
from tests.engines.shop import post
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.process, pytest.mark.timeout(1800)]

MODEL = "smollm2-135m"


def test_the_main_job_runs_on_vllm_and_goes_on_after_a_crash(new_page, complaints, environment, tmp_path):
    environment["DRAFTLINE_VLLM"] = str(VLLM_PROGRAM)
    with closing(Site(Path(sys.executable), environment, tmp_path)) as site:
        site.start("--preset", MODEL)
        assert site.printed("Model") == f"{MODEL}, with the drafter smollm2-135m-dflash2 (generation)"
        assert site.printed("Device") == "vLLM on the CPU"
        api, usage = story.a_new_user_streams_an_answer(
            new_page(), site.url, site.printed("Promo code").split()[0], MODEL
        )
        price = usage.prompt_tokens * Decimal("0.10") + usage.completion_tokens * Decimal("0.40")
        assert (Decimal(str(usage.cost)), complaints) == (price / 10**6, [])

        published = api.sdk().models.retrieve(MODEL)
        assert (published.same_text, published.reproducible) == ("up_to_near_tie", False)
        refusal = post(api, model=MODEL, prompt="One", speculation={"mode": "off"}).json()["error"]
        assert (refusal["code"], refusal["param"]) == ("unsupported_parameter", "speculation.mode")

        engine_core_of(site.pid).kill()
        wait_until(lambda: site.output.count("engine is up") == 2, "a restart", START_SECONDS)
        wait_until(lambda: post(api, model=MODEL, prompt="One", max_tokens=2).ok, "an answer")
        assert "The vllm engine crashed" in site.output and "status 0" not in site.output
        site.draftline("audit")
        family = site.descendants()
        assert site.press_ctrl_c() == 0
        wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in family), "their end")
