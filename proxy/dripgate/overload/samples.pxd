import cython

from dripgate.stores.local.words cimport order_stores

cdef long long ROUTE_GROUPS, VERSION, FAILURES, FIRST_GROUP, GROUP_WORDS, SERVER_WORDS
cdef long long SQUARE_UNIT, MAX_LATENCY_US, SUM_MASK

@cython.final
cdef class Samples:
    cdef long long[::1] _words

    @cython.locals(row=cython.longlong, group=cython.longlong, square=cython.longlong)
    cdef add(self, long long server, long long route, long long outcome, long long latency_us)
