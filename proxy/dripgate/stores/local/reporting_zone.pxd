import cython

from dripgate.limits.ledger cimport with_admission
from dripgate.stores.local.table cimport HashTable
from dripgate.stores.local.zone cimport LocalZone, Lookup
from dripgate.stores.store cimport Charge, Receipt

cdef class ReportingZone(LocalZone):
    cdef readonly list ledgers

    cdef HashTable _table_of(self, Charge charge)
    @cython.locals(table=HashTable)
    cdef bint _settle(self, Receipt receipt, long long amount, long long now_ms) except -1
    @cython.locals(table=HashTable)
    cdef _book(self, Charge charge, bytes fingerprint, tuple period, cost, now_ms)

cdef Py_ssize_t _slot_for(HashTable table, bytes fingerprint, long long now_ms) except -2
