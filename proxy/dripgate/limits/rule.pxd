import cython

@cython.final
cdef class Verdict:
    cdef readonly bint admitted
    cdef readonly long long wait_ms, remaining, reset_ms
    cdef readonly tuple state

cdef class Ranking:
    cpdef long long owed(self, tuple state, long long now_ms) except? -1
    cpdef long long owed_under(self, int plan_mark, tuple state, long long now_ms) except? -1

cdef class Rule(Ranking):
    cdef tuple _arguments
    cdef Py_hash_t _hash
    cdef readonly object quota, lifetime

    cpdef Verdict decide(self, tuple state, long long now_ms, long long cost)
    cpdef tuple refund(self, tuple state, tuple charged, long long cost)
