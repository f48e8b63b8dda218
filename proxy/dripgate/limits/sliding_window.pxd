import cython

from dripgate.limits.arithmetic cimport scale_down, scale_up
from dripgate.limits.clock_step cimport is_ahead
from dripgate.limits.rule cimport Rule, Verdict

cdef class SlidingWindow(Rule):
    cdef readonly long long limit, window_ms

    @cython.locals(start_ms=cython.longlong, current=cython.longlong, previous=cython.longlong)
    cpdef Verdict decide(self, tuple state, long long now_ms, long long cost)

    @cython.locals(start_ms=cython.longlong, current=cython.longlong, previous=cython.longlong)
    cpdef long long owed(self, tuple state, long long now_ms) except? -1

    @cython.locals(stored_start_ms=cython.longlong)
    cdef tuple _rotated(self, tuple state, long long now_ms)
