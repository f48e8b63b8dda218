import cython

@cython.locals(
    places=list,
    order=list,
    held=dict,
    holders=list,
    of_one_kind=list,
    kind=Py_ssize_t,
)
cpdef list fairest_first(list subjects)

@cython.locals(address=str, network=str, packed=bytes)
cdef tuple _holders_of(tuple subject)
