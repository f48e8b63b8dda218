import cython

@cython.final
cdef class Holdings:
    cdef dict _holder_of, _units_of, _holders_by_count
    cdef readonly Py_ssize_t most

    @cython.locals(units=dict)
    cpdef add(self, holder, unit)

    @cython.locals(units=dict)
    cpdef discard(self, unit)

    @cython.locals(by_count=dict, holders=dict)
    cdef _recount(self, holder, Py_ssize_t before, Py_ssize_t after)
