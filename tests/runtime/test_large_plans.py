"""What a large map costs the processes that are given it."""

import gc
import weakref

from dripgate.config import parse_config
from dripgate.runtime.loading import Loaded
from dripgate.runtime.packing import Packed
from tests.support.proxies import complete
from tests.support.wire import until

ZONE = "zones: {z: {key: $m, rate: 1r/h}}\nlimits: z\n"


def map_of(count):
    """Literals and ranges, each with a result of its own."""
    values = (f"k{n}: a{n}, 10.{n >> 8}.{n & 255}.0/24: b{n}" for n in range(count))
    return f"maps: {{m: {{from: $arg_k, values: {{{', '.join(values)}}}}}}}\n"


def test_a_map_gives_the_garbage_collector_nothing_more_to_visit_as_it_grows():
    def objects_for(count):
        packed = Packed.of(Loaded.of(parse_config(map_of(count) + ZONE)))
        gc.collect()
        before = len(gc.get_objects())
        loaded = packed.unpack()
        added = len(gc.get_objects()) - before
        assert loaded.policy.maps["m"].table.find(f"k{count - 1}") == (f"a{count - 1}", None)
        return added

    assert objects_for(2000) < objects_for(1) + 100


def test_each_reader_of_a_packed_object_starts_at_its_start():
    content = {number: str(number) for number in range(50_000)}
    packed = Packed.of(content)
    assert [packed.unpack(), packed.unpack()] == [content, content]


async def test_an_old_map_is_freed_without_a_full_collection(serve, backend):
    proxy = await serve()
    await proxy.load(parse_config(complete(map_of(1) + ZONE, backend.url)))
    assert await proxy.statuses(2, "/?k=k0") == [200, 429]
    old = weakref.ref(proxy.limiter.policy.maps["m"].table)
    gc.disable()
    try:
        await proxy.load(parse_config(complete(map_of(2) + ZONE, backend.url)))
        await until(lambda: old() is None)
    finally:
        gc.enable()
