import cython

from dripgate.limits.clock_step cimport is_ahead
from dripgate.limits.rule cimport Rule, Verdict

cdef class FixedWindow(Rule):
    cdef readonly long long limit, window_ms

    @cython.locals(start_ms=cython.longlong)
    cpdef Verdict decide(self, tuple state, long long now_ms, long long cost)

    @cython.locals(start_ms=cython.longlong, count=cython.longlong)
    cpdef long long owed(self, tuple state, long long now_ms) except? -1
