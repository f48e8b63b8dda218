import cython

from dripgate.stores.local.zone cimport LocalZone, Lookup
from dripgate.stores.store cimport Charge, Receipt, Store, narrowed

cdef class LocalStore(Store):
    cdef readonly dict zones

    @cython.locals(charge=Charge, zone=LocalZone, lookup=Lookup, ordered=list, place=Py_ssize_t)
    cpdef decide(self, list charges, long long now_ms, int scope, on_decided)

    @cython.locals(zone=LocalZone)
    cpdef adjust(self, Receipt receipt, long long amount, long long now_ms)

cpdef str _zone_name(Charge charge)
