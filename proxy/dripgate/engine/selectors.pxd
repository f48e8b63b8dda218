import cython

from dripgate.engine.conditions cimport all_hold
from dripgate.engine.plans cimport ActivePlans, Terms
from dripgate.engine.request cimport Request
from dripgate.stores.store cimport Charge, ZoneSpec

cdef class Selector:
    cdef readonly list conditions
    cdef list _entries

    @cython.locals(mark=str)
    cpdef str key(self, Request request)

cdef class ActiveUse:
    cdef readonly object use, pricing
    cdef readonly Selector selector
    cdef ZoneSpec zone
    cdef readonly ActivePlans plans
    cdef long long _cost
    cdef int status
    cdef bint _dry_run

    @cython.locals(terms=Terms, cost=cython.longlong, reserves=cython.bint)
    cpdef Charge charge(self, str key, Request request, long long now_ms)

cdef class ActiveDenyRule:
    cdef readonly object rule
    cdef readonly list conditions

    cpdef bint matches(self, Request request) except -1
