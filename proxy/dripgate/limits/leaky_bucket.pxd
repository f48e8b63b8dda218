import cython

from dripgate.limits.arithmetic cimport scale_down, scale_up
from dripgate.limits.clock_step cimport is_ahead
from dripgate.limits.rule cimport Rule, Verdict

cdef long long MILLI

cdef class LeakyBucket(Rule):
    cdef readonly object rate
    cdef readonly long long burst, delay
    cdef long long _milli_per_period, _period_ms

    @cython.locals(stored_milli=cython.longlong, last_ms=cython.longlong)
    cpdef Verdict decide(self, tuple state, long long now_ms, long long cost)

    @cython.locals(level_milli=cython.longlong, last_ms=cython.longlong)
    cpdef long long owed(self, tuple state, long long now_ms) except? -1

    cdef long long _drain_ms(self, long long amount_milli) except -1
