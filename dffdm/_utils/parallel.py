"""Lazy, ordered work on a few threads."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator


def get_cpu_count() -> int:
    """The cores that this process may use."""
    return os.process_cpu_count() or 1


def map_ordered[In, Out](function: Callable[[In], Out], items: Iterable[In], workers: int) -> Generator[Out]:
    """Like `map`, but it runs up to two items ahead for each worker."""
    if workers == 1:
        yield from map(function, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    failure: Exception | None = None

    def iterate_until_failure() -> Iterator[In]:
        nonlocal failure
        try:
            yield from items
        except Exception as error:  # raised after the results that precede it
            failure = error

    pool = ThreadPoolExecutor(workers)
    try:
        yield from pool.map(
            function, iterate_until_failure(), buffersize=2 * workers - 1
        )  # it takes one more as it yields
    finally:
        pool.shutdown(cancel_futures=True)
    if failure:
        raise failure


def prefetch_items[In](items: Iterable[In], weigh: Callable[[In], float]) -> Generator[In]:
    """Produce `items` on a thread, in batches of total weight 1. Batching keeps the instruction cache warm."""
    from concurrent.futures import ThreadPoolExecutor

    source = iter(items)

    def fill_batch(batch: list[In]) -> None:
        weight = 0.0
        for item in source:
            batch.append(item)
            if (weight := weight + weigh(item)) >= 1:
                break

    with ThreadPoolExecutor(1) as pool:
        next_batch: list[In] = []
        future = pool.submit(fill_batch, next_batch)
        while not future.exception() and next_batch:
            batch, next_batch = next_batch, []
            future = pool.submit(fill_batch, next_batch)
            yield from batch
        yield from next_batch  # the items that preceded an error
        future.result()
