import cython

from dripgate.limits.rule cimport Rule, Verdict

cdef class Concurrency(Rule):
    cdef readonly long long limit, max_wait_ms

    @cython.locals(held=cython.longlong)
    cpdef Verdict decide(self, tuple state, long long now_ms, long long cost)
