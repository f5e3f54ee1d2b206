from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from draftline.gateway.routing.fair_queue import FairQueue


def queue_of(**lines):
    """An organisation with a capital letter pays."""
    queue = FairQueue()
    for name, length in lines.items():
        for number in range(length):
            queue.add((name, number), name, is_paying=name[0].isupper())
    return queue


def serve(queue, count):
    served = []
    for _ in range(count):
        served.append(queue.fronts()[0])
        queue.serve(served[-1], paid_weight=3)
    return served


def test_organisations_take_turns_and_each_keeps_its_own_order():
    assert serve(queue_of(a=9, b=2, c=1), 7) == [("a", 0), ("b", 0), ("c", 0), ("a", 1), ("b", 1), ("a", 2), ("a", 3)]


def test_one_that_pays_goes_first_and_gets_its_weight_in_turns():
    served = serve(queue_of(promo=99, Paid=99), 40)
    assert served[0] == ("Paid", 0)
    assert Counter(name for name, _ in served) == {"Paid": 30, "promo": 10}


@given(st.sampled_from(["flood", "Flood"]), st.booleans(), st.integers(0, 50))
def test_a_newcomer_waits_for_at_most_one_of_a_flood(flood, is_paying, already_served):
    queue = queue_of(**{flood: 200})
    serve(queue, already_served)
    queue.add("single", "other", is_paying=is_paying)
    assert "single" in serve(queue, 2)


def test_asking_one_at_a_time_wins_no_extra_turns():
    queue, served = queue_of(steady=99), Counter()
    for _ in range(40):
        if ("sly", 0) not in queue:
            queue.add(("sly", 0), "sly", is_paying=False)
        served[serve(queue, 1)[0][0]] += 1
    assert served == {"steady": 20, "sly": 20}


def test_each_slot_of_a_wide_request_costs_a_turn():
    queue = queue_of(wide=2, narrow=9)
    queue.serve(("wide", 0), paid_weight=3, slots=4)
    assert [name for name, _ in serve(queue, 5)] == ["narrow"] * 4 + ["wide"]


def test_a_retry_goes_ahead_of_its_own_organisation_only():
    queue = queue_of(a=2, b=2)
    queue.add("retry", "b", is_paying=False, is_urgent=True)
    assert serve(queue, 3) == [("a", 0), "retry", ("a", 1)]


def test_a_full_queue_gives_up_the_newest_of_its_longest_line():
    assert queue_of(a=1, Flood=5, b=2).least_deserving() == ("Flood", 4)


def test_one_that_filled_the_pool_gives_way_to_one_that_has_had_nothing():
    queue = FairQueue()
    queue.add("more", "flood", is_paying=True, was_served=True)
    queue.add("single", "other", is_paying=False)
    assert serve(queue, 2) == ["single", "more"]
