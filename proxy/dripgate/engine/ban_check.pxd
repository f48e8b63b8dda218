import cython

from dripgate.engine.address_bans cimport RangeIndex
from dripgate.engine.request cimport Request
from dripgate.engine.ticket cimport Ticket
from dripgate.stores.records.replica cimport Replica

@cython.final
cdef class BanCheck:
    cdef readonly bint has_zones
    cdef Replica _replica
    cdef dict _groups, _indexes, _lost, _zones

    @cython.locals(index=RangeIndex, after_ms=object)
    cpdef bint is_banned(self, Request request, Ticket ticket) except -1
