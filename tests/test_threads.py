"""Background work keeps its order, and stays only a little ahead."""

import threading

from darkcl.threads import map_ahead, prefetch


def test_map_ahead_keeps_its_order_and_its_distance():
    taken = []
    items = (taken.append(n) or n for n in range(50))
    for index, square in enumerate(map_ahead(lambda n: n * n, items, 4)):
        assert square == index * index
        assert len(taken) == min(50, index + 5)


def test_a_stage_runs_ahead_but_not_far():
    made, third = [], threading.Event()

    def items():
        for index in range(1000):
            made.append(index)
            if index == 2:
                third.set()
            yield index

    stage = prefetch(items())
    assert next(stage) == 0
    assert third.wait(60)
    stage.close()
    assert len(made) <= 5
