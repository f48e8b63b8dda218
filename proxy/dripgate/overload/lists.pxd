import cython

@cython.final
cdef class Lists:
    cdef long long[::1] first, last, _next, _previous

    cdef append(self, long long owner, long long row)
    cdef prepend(self, long long owner, long long row)
    cdef remove(self, long long owner, long long row)
    cdef _insert(self, long long owner, long long row, long long before, long long after)
    cdef _link(self, long long owner, long long before, long long after)
