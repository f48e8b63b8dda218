import cython

from dripgate.engine.request cimport Request

cdef class Condition:
    cdef readonly object name
    cdef readonly bint exempts
    cdef object _inline, _read_values
    cdef list _files
    cdef bint _is_on_address, _is_on_list

    cpdef bint holds(self, Request request) except -1
    cdef bint _has_matching_member(self, Request request) except -1
    cdef bint _matches(self, text, address) except -1

@cython.locals(condition=Condition)
cpdef bint all_hold(list conditions, Request request) except -1
