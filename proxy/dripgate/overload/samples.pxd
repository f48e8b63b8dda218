import cython

from dripgate.stores.local.words cimport order_stores

# ANSWERED and the words' layout stay Python's, as other modules import them.
cdef long long ROUTE_GROUPS, MAX_LATENCY_US

@cython.final
cdef class Samples:
    cdef long long[::1] _words

    @cython.locals(row=cython.longlong, group=cython.longlong, square=cython.longlong)
    cdef add(self, long long server, long long route, long long outcome, long long latency_us)
