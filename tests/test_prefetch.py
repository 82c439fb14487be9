import itertools

import pytest

from dffdm._utils.parallel import prefetch_items


@pytest.mark.parametrize("count", [0, 1, 4, 9])
def test_error_is_raised_after_preceding_items(count):
    def generate_items():
        yield from range(count)
        raise OSError("truncated")

    assert list(prefetch_items(range(count), lambda _: 0.25)) == list(range(count))
    received = []
    with pytest.raises(OSError, match="truncated"):
        received.extend(prefetch_items(generate_items(), lambda _: 0.25))
    assert received == list(range(count))


def test_prefetch_stays_one_batch_ahead_and_stops_when_closed():
    source = itertools.count()
    items = prefetch_items(source, lambda _: 0.25)
    assert next(items) == 0
    items.close()
    assert next(source) == 8
