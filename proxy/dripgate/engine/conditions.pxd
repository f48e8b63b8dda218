import cython

from dripgate.engine.request cimport Request

cdef class Condition:
    cdef readonly object name
    cdef readonly bint exempts
    cdef object _patterns, _read_values

    cpdef bint holds(self, Request request) except -1

@cython.locals(condition=Condition)
cpdef bint all_hold(list conditions, Request request) except -1
