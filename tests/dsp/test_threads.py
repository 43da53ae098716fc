"""Work on several threads gives what a loop would, and fails as a loop would."""

import threading

import pytest

from dsp.threads import cores, in_parallel, on_threads


def test_results_keep_their_order_and_nested_calls_end():
    rows = in_parallel(lambda n: in_parallel(lambda m: n * m, range(3)), range(50))
    assert rows == [[0, n, 2 * n] for n in range(50)]


@pytest.mark.skipif(cores() < 2, reason="one core has one thread")
def test_the_earliest_error_is_raised_and_nothing_is_begun_after_it():
    second_failed, begun = threading.Event(), []

    def work(worker, item):
        begun.append(item)
        if item:
            second_failed.set()
            raise IndexError(item)
        assert second_failed.wait(10)
        raise KeyError(item)

    with pytest.raises(KeyError):
        on_threads(work, range(9), 2)
    assert sorted(begun) == [0, 1]
