from hypothesis import given
from hypothesis import strategies as st

from draftline.catalogue.snapshot import ListedWorker
from draftline.gateway.routing.balancer import PATIENCE, Balancer, TrackedWorker


def balancer_of(*capacities):
    workers = [TrackedWorker(ListedWorker(str(number), size, False, False)) for number, size in enumerate(capacities)]
    balancer = Balancer()
    balancer.rotate(workers)
    return balancer, workers


@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=5),
    st.lists(st.tuples(st.sampled_from(["take", "take", "free", "flip"]), st.integers(0, 4)), max_size=60),
)
def test_it_agrees_with_looking_at_every_worker(capacities, steps):
    balancer, workers = balancer_of(*capacities)
    for action, number in steps:
        worker = workers[number % len(workers)]
        if action == "flip":
            worker.is_ejected = not worker.is_ejected
            balancer.rotate(workers)
        elif action == "free" and worker.outstanding:
            balancer.count(worker, -1)
        elif least := next(balancer.by_load(), None):
            balancer.count(least, 1)
        usable = [each for each in workers if not each.is_ejected] or workers
        assert set(balancer.by_load()) == {each for each in usable if each.has_room}
        loads = [each.outstanding for each in balancer.by_load()]
        assert (loads, balancer.outstanding) == (sorted(loads), sum(each.outstanding for each in usable))


def test_a_conversation_bears_a_passing_imbalance_but_not_a_lasting_one():
    balancer, (crowded, *_) = balancer_of(0, 0, 0, 0)
    balancer.count(crowded, 5)
    assert balancer.keeping("0", is_patient=False) is None
    assert [balancer.keeping("0", is_patient=True) for _ in range(PATIENCE + 1)] == [crowded] * PATIENCE + [None]
    balancer.count(crowded, -5)
    assert balancer.keeping("0", is_patient=False) is crowded
