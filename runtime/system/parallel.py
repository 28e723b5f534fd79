"""Run chunks of a stream on several cores, in order and in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

# Enough that one slow item does not leave the other workers idle.
_QUEUED_PER_WORKER = 4


def chunked[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield the items in lists of `size`, of which the last may be shorter."""
    return map(list, batched(items, size, strict=False))


def ordered_map[T, R](work: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """Work as `map` does. Threads suffice, because Pillow and onnxruntime release the GIL."""
    if workers == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(workers) as pool:
        yield from pool.map(work, items, buffersize=_QUEUED_PER_WORKER * workers)
