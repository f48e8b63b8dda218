import cython

from dripgate.stores.local.lock cimport Lock
from dripgate.stores.local.table cimport HashTable
from dripgate.limits.rule cimport Verdict
from dripgate.stores.store cimport Charge, Receipt, Store

@cython.final
cdef class Lookup:
    cdef bytes fingerprint
    cdef Py_ssize_t slot
    cdef Verdict verdict
    cdef str reason
    cdef bint begins_ban
    cdef tuple tally

    cdef Receipt receipt(self, Charge charge, Store charged_in)

cdef class LocalZone:
    cdef readonly Lock lock
    cdef readonly dict paths
    cdef dict _tables
    cdef object _lock_id, _lock_path, _usage
    cdef readonly HashTable keys, bans, tallies

    cdef Lookup judge(self, Charge charge, long long now_ms)
    cdef _change_plan(self, Charge charge, Py_ssize_t slot, bytes fingerprint, long long now_ms)
    cdef commit(self, Charge charge, Lookup lookup, long long now_ms)
    cdef adjust(self, Receipt receipt, long long amount, long long now_ms)
    cdef Py_ssize_t _make_room(self, Charge charge, bytes fingerprint, long long now_ms) except -2

cdef class InFlightZone(LocalZone):
    cdef HashTable _holders
    cdef object _pid

cdef _apply_ban(HashTable table, ban, Charge charge, Lookup lookup, long long now_ms)
