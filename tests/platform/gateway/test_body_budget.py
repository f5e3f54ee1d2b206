import pytest

from draftline.core.errors import DraftlineError
from draftline.gateway.body_budget import SMALL_BYTES, BodyBudget, Share

MB = 1 << 20


def take_all(budget, caller, size=MB, evicted=None):
    """As many shares as the caller is given. With `evicted`, their bodies are still on their way."""
    shares = []
    with pytest.raises(DraftlineError, match="no room"):
        while True:
            budget.grow(share := Share(caller), size)
            shares.append(share)
            if evicted is not None:
                budget.allow_eviction(share, lambda share=share: evicted.append(share))
    return shares


def test_each_caller_leaves_room_for_the_next_and_all_of_it_comes_back():
    budget = BodyBudget(64 * MB)
    taken = [take_all(budget, caller) for caller in "abc"]
    assert [len(shares) for shares in taken] == [32, 16, 8]
    for share in (share for shares in taken for share in shares):
        budget.release(share)
    assert (budget.free, budget._held, budget._evictable) == (64 * MB, {}, {})


def test_slow_uploads_make_way_until_their_caller_holds_no_more_than_another():
    budget, evicted = BodyBudget(60 * MB), []
    slow = take_all(budget, "slow", evicted=evicted)
    assert len(take_all(budget, "other")) == 20
    assert (len(slow), evicted) == (30, slow[:10])


def test_a_small_body_is_never_refused_and_evicts_the_oldest_once_the_budget_is_full():
    budget, evicted, shares = BodyBudget(4 * SMALL_BYTES), [], [Share("office") for _ in range(7)]
    for share in shares:
        budget.grow(share, SMALL_BYTES)
        budget.allow_eviction(share, lambda share=share: evicted.append(share))
    assert (evicted, budget.free) == (shares[:3], 0)


def test_nothing_is_evicted_in_vain_and_an_answer_has_time_to_be_read():
    budget, evicted = BodyBudget(64 * MB), []
    for caller in "abc":
        take_all(budget, caller)
    upload, answer = Share("a"), Share("a")
    for share, size, seconds in ((upload, MB, 0), (answer, 6 * MB, 3600)):
        budget.force(share, size)
        budget.allow_eviction(share, lambda share=share: evicted.append(share), seconds)
    with pytest.raises(DraftlineError):
        budget.grow(Share("d"), 3 * MB)
    assert evicted == []
    budget.grow(Share("d"), 2 * MB)
    assert evicted == [upload]
