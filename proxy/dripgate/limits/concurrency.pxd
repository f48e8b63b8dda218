import cython

from dripgate.limits.rule cimport Rule, Verdict

cdef class Concurrency(Rule):
    cdef readonly long long limit

    @cython.locals(held=cython.longlong)
    cpdef Verdict decide(self, tuple state, long long now_ms, long long cost)
