"""Overlap the stages of counting, keeping the order."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched, groupby


def ahead[Item, Answer](
    work: Callable[[Item], Answer], items: Iterable[Item], threads: int
) -> Iterator[Answer]:
    """`map`, working on as many further items as there are threads while one answer is used."""
    waiting: deque[Future[Answer]] = deque()
    with ThreadPoolExecutor(threads, "crowdzoo") as pool:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def batches[Item](
    items: Iterable[Item], kind: Callable[[Item], Hashable], size: int
) -> Iterator[tuple[Item, ...]]:
    """Runs of up to `size` neighbours of one kind."""
    for _, alike in groupby(items, kind):
        yield from batched(alike, size)
