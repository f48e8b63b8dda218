import cython

from dripgate.clock cimport Clock
from dripgate.stores.local.store cimport LocalStore
from dripgate.stores.redis.store cimport RedisStore
from dripgate.stores.store cimport Charge, Receipt, Store, narrowed

cdef class FleetStore(Store):
    cdef readonly LocalStore local
    cdef readonly RedisStore redis
    cdef Clock clock
    cdef object fallback

    @cython.locals(charge=Charge)
    cpdef decide(self, list charges, long long now_ms, int scope, on_decided)

@cython.final
cdef class SplitDecision:
    cdef FleetStore _store
    cdef list _charges, _groups
    cdef int _scope
    cdef object _on_decided, _job
    cdef dict _receipts

    @cython.locals(charge=Charge)
    cdef start(self, long long now_ms)

    cdef _ask_redis(self, long long now_ms)

    @cython.locals(receipt=Receipt)
    cpdef _on_redis_decided(self, list receipts)

    @cython.locals(receipt=Receipt)
    cdef _add(self, list receipts)

    @cython.locals(charge=Charge, receipt=Receipt)
    cdef list _finish(self, long long now_ms)
