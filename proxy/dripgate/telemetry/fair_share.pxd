import cython

@cython.locals(places=list, order=list, held=dict, holders=list, at=Py_ssize_t)
cpdef list fairest_first(list subjects)

cdef tuple _holders_of(tuple subject)
