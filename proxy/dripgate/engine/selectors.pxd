import cython

from dripgate.engine.request cimport Request
from dripgate.limits.rule cimport Rule
from dripgate.stores.store cimport Charge, ZoneSpec

cdef class Condition:
    cdef readonly object name
    cdef readonly bint exempts
    cdef object _patterns, _read_values

    cpdef bint holds(self, Request request) except -1

cdef class Selector:
    cdef readonly list conditions
    cdef list _entries

    @cython.locals(condition=Condition, mark=str)
    cpdef str key(self, Request request)

cdef class ActiveUse:
    cdef readonly object use
    cdef readonly Selector selector
    cdef ZoneSpec zone
    cdef Rule _rule
    cdef long long _cost
    cdef int status
    cdef bint _dry_run

    cdef Charge charge(self, str key)
