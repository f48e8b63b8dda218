import cython

cdef frozenset COUNT_NAMES

@cython.final
cdef class ReportedCounts:
    cdef dict _counts

    cpdef update(self, dict report)

    @cython.locals(row=tuple)
    cpdef sum_of(self, tuple rows)
