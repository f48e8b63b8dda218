import cython

from dripgate.limits.rule cimport Verdict
from dripgate.stores.redis.key_names cimport KeyNames
from dripgate.stores.store cimport Charge, Receipt, Store

cdef class RedisStore(Store):
    cdef readonly object client, pack_charge
    cdef readonly KeyNames names
    cdef object _clock, _on_lost_surcharge
    cdef dict _refusals

    cdef groups(self, list charges)
    cdef Receipt cached_refusal(self, Charge charge, long long now_ms)
    cdef Receipt receipt_for(self, Charge charge, bytes fingerprint, tuple result, long long redis_ms)
    cdef Receipt _judge(self, Charge charge, bytes fingerprint, tuple result, long long redis_ms)

@cython.final
cdef class DecideJob:
    cdef RedisStore _store
    cdef list _charges, _fingerprints
    cdef object _on_decided
    cdef bytes _packed
    cdef readonly list keys
    cdef readonly int tag

    cdef _add(self, Charge charge, long long now_ms)

    @cython.locals(charge=Charge, receipt=Receipt)
    cpdef finish(self, long long now_ms, results)

cdef tuple _cache_key(Charge charge)
