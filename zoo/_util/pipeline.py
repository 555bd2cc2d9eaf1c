"""Overlap the stages of counting, keeping the order."""

import atexit
from _thread import get_ident, start_new_thread
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import batched, groupby
from operator import call
from queue import SimpleQueue
from typing import NamedTuple


class _Failure(NamedTuple):
    error: BaseException


def ahead[Item, Answer](
    work: Callable[[Item], Answer], items: Iterable[Item], threads: int
) -> Iterator[Answer]:
    """`map`, working on as many further items as there are threads while one answer is used.

    Ctrl-C can leave a lock of `concurrent.futures` or `threading` taken, and the pool then never closes.
    These threads and queues are C's, and have no such moment.
    """
    jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
    waiting: deque[SimpleQueue[Answer | _Failure]] = deque()
    endings: dict[int, SimpleQueue[None]] = {}

    def answer(item: Item, reply: SimpleQueue[Answer | _Failure]) -> None:
        try:
            reply.put(work(item))
        except BaseException as error:
            reply.put(_Failure(error))

    def serve(ending: SimpleQueue[None]) -> None:
        deque(map(call, iter(jobs.get, None)), maxlen=0)  # a loop's variable would keep the last picture
        ending.put(None)

    def oldest() -> Answer:
        if isinstance(outcome := waiting.popleft().get(), _Failure):
            raise outcome.error
        return outcome

    def stop() -> None:
        for _ in range(threads):
            jobs.put(None)
        endings.pop(get_ident(), None)  # the garbage collector may close this in one of its own threads
        while endings:
            endings.popitem()[1].get()

    try:
        atexit.register(stop)  # a caller may leave this unfinished, with a network still running
        for item in items:
            if len(endings) < threads:
                ending: SimpleQueue[None] = SimpleQueue()
                endings[start_new_thread(serve, (ending,))] = ending
            waiting.append(SimpleQueue())
            jobs.put(partial(answer, item, waiting[-1]))
            if len(waiting) > threads:
                yield oldest()
        while waiting:
            yield oldest()
    finally:
        stop()
        atexit.unregister(stop)


def batches[Item](
    items: Iterable[Item], kind: Callable[[Item], Hashable], size: int
) -> Iterator[tuple[Item, ...]]:
    """Runs of up to `size` neighbours of one kind."""
    for _, alike in groupby(items, kind):
        yield from batched(alike, size)
