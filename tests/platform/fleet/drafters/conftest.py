import pytest

from draftline.catalogue import offers
from draftline.fleet.drafters import versions
from draftline.fleet.pools import pools
from tests.support import drafters


@pytest.fixture
def pool(db):
    offers.offer_model("tiny", "main", None, input_price_nanos=1, output_price_nanos=1, context_length=99)
    return pools.named("main")


@pytest.fixture
def folder(tmp_path):
    return drafters.write(tmp_path / "drafter")


@pytest.fixture
def add(pool, folder):
    """Adds a version that was judged against the current one."""

    def add(private_to=None, **figures):
        current = versions.current(pool)
        judgement = drafters.judged(current and current.number, **figures)
        return versions.add_version(pool, folder, None, judgement=judgement, private_to=private_to)

    return add
