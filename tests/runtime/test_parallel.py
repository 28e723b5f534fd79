from concurrent.futures import ThreadPoolExecutor

import pytest

from runtime.system.parallel import ordered_map


def test_a_finished_result_does_not_wait_for_the_queue_to_fill(monkeypatch):
    class Instant(ThreadPoolExecutor):
        """Each item is done before the next arrives, as with a slow camera."""

        def submit(self, *arguments):
            future = super().submit(*arguments)
            future.result()
            return future

    monkeypatch.setattr("runtime.system.parallel.ThreadPoolExecutor", Instant)
    frames = iter(range(100))
    assert next(ordered_map(str, frames, 16)) == "0" and next(frames) == 1


@pytest.mark.parametrize("workers", [1, 4])
def test_results_before_a_failing_source_are_kept(workers):
    def frames():
        yield from range(50)
        raise OSError("unplugged")

    results = []
    with pytest.raises(OSError, match="unplugged"):
        results.extend(ordered_map(str, frames(), workers))
    assert results == list(map(str, range(50)))
