"""The packer alone, on made-up nodes and a made-up clock."""

import heapq
import itertools
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.host.resources import Needs, Share
from orchestrator.launch.packing import Packer, Room

SHARES = st.builds(Share, st.integers(1, 4), st.sampled_from([0, 0, 1, 2]), st.sampled_from([0, 0, 0.1, 3, 8]))
JOBS = st.tuples(st.builds(Needs, SHARES, st.sampled_from([1, 1, 2])), st.sampled_from([1, 3, 40]))


def rooms(count=2):
    made = [Room(f"n{number}", 4) for number in range(count)]
    for room in made:
        room.open(["0", "1"], 8)
    return made


def wait_behind_endless_work(first, waiting, others):
    """When `waiting` starts, if `first` run already and `others` take every place that they are allowed for ever."""
    nodes, packer, now, ends, order = rooms(3), Packer(), 0.0, [], itertools.count()

    def start(needs, seconds):
        if found := packer.find(needs, nodes, now, seconds):
            heapq.heappush(ends, (now + seconds, next(order), packer.take(needs.share, found, now)))
        for room in nodes:
            gpus = [gpu for claim in room.claims for gpu in claim.gpus]
            assert len(gpus) == len(set(gpus)) == sum(claim.share.gpus for claim in room.claims) <= 2
            assert sum(claim.share.cores for claim in room.claims) <= 4
            assert sum(claim.share.memory_gb for claim in room.claims) <= 8 + 1e-9
        return found

    for job in first:
        start(*job)
    packer.keep_for(waiting, nodes, now)
    while not packer.find_for_hold(nodes, now) and now < 200:
        while any(start(*job) for job in others):
            pass
        now, _, claims = heapq.heappop(ends)
        for claim in claims:
            claim.room.give_back(claim)
    return now


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(JOBS, max_size=12), JOBS, st.lists(JOBS, min_size=1, max_size=4))
def test_nothing_is_given_twice_and_nothing_starves(first, waiting, others):
    longest = max((seconds for _, seconds in first), default=0)
    assert wait_behind_endless_work(first, waiting[0], others) <= 1.5 * longest


def test_work_that_waits_for_a_gpu_keeps_no_core_idle():
    (node,), packer, with_gpu = rooms(1), Packer(), Share(1, 1)
    for _ in range(2):
        packer.take(with_gpu, [node], 0)
    packer.keep_for(Needs(with_gpu), [node], 0)
    for _ in range(2):
        packer.take(Share(1), packer.find(Needs(Share(1)), [node], 1), 1)
    assert node.free.cores == 0


def test_held_cores_take_only_work_that_is_short_beside_the_job_in_the_way():
    (node,), packer = rooms(1), Packer()
    packer.take(Share(1), [node], 0)
    packer.keep_for(Needs(Share(4)), [node], 10)
    allowed = [bool(packer.find(Needs(Share(1)), [node], 100, seconds)) for seconds in (10, 60, math.inf)]
    assert allowed == [True, False, False]
