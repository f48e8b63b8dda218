import cython

from dripgate.limits.arithmetic cimport ceil_div, scale_down, scale_up
from dripgate.limits.clock_step cimport is_ahead
from dripgate.limits.rule cimport Rule, Verdict

cdef class TokenBucket(Rule):
    cdef readonly object rate
    cdef readonly long long capacity, max_wait_ms
    cdef long long _grains_per_ms, _grains_per_token

    @cython.locals(at_ms=cython.longlong)
    cpdef Verdict decide(self, tuple state, long long now_ms, long long cost)

    @cython.locals(
        spent_grains=cython.longlong, grains_per_token=cython.longlong, last_ms=cython.longlong
    )
    cpdef long long owed(self, tuple state, long long now_ms) except? -1

    cdef long long _grains(self, long long tokens) except -1
    cdef long long _refilled_grains(self, long long elapsed_ms) except -1
