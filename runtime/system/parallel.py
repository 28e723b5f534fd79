"""Run chunks of a stream on several cores, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched

# Enough that one slow item does not leave the other workers idle.
_QUEUED_PER_WORKER = 4


def chunked[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield the items in lists of `size`, of which the last may be shorter."""
    return map(list, batched(items, size, strict=False))


def ordered_map[T, R](work: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """Work as `map` does. Threads suffice, because Pillow and onnxruntime release the GIL.

    Executor.map would hold finished results until its queue is full, and so delay a live alarm.
    """
    if workers == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[R]] = deque()
        for future in _submitted(pool, work, items):
            pending.append(future)
            while pending and (pending[0].done() or len(pending) > _QUEUED_PER_WORKER * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _submitted[T, R](
    pool: ThreadPoolExecutor, work: Callable[[T], R], items: Iterable[T]
) -> Iterator[Future[R]]:
    """An error in reading the items takes its turn, so that the results before it are not lost."""
    try:
        for item in items:
            yield pool.submit(work, item)
    except Exception as error:
        failed = Future[R]()
        failed.set_exception(error)
        yield failed
