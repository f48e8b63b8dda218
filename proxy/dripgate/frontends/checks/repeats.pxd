import cython

from dripgate.engine.request cimport Request
from dripgate.http.native cimport field_value, render
from dripgate.stores.local.words cimport word_of

cdef long long PLACES, MAX_REPEATS, COUNT_MASK

@cython.final
cdef class Repeats:
    cdef long long[::1] _words

    cdef long long mark_of(self, bytes fields, Request request) except *
    cdef remember(self, long long mark)
    cdef bint take_repeat(self, long long mark) except -1

cdef Py_ssize_t _place_of(long long mark) except -1
