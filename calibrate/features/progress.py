"""Progress bars on standard error."""

import sys
from collections.abc import Iterable, Iterator

from tqdm import tqdm

# Seconds between updates, on a terminal and in a log.
_LIVE_INTERVAL, _LOG_INTERVAL = 0.1, 10
_LONGEST_TITLE = 40


def with_progress[Item](
    images: Iterable[Item], title: str, total: int | None, shown: bool
) -> Iterator[Item]:
    """Yield the items, and count them in a bar if it is to be `shown`."""
    if not shown:
        return iter(images)
    interval = _LIVE_INTERVAL if sys.stderr.isatty() else _LOG_INTERVAL
    title = title[-_LONGEST_TITLE:]
    bar: Iterable[Item] = tqdm(images, title, total, unit="image", mininterval=interval)
    return iter(bar)
