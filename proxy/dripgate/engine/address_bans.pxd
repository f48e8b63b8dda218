import cython

@cython.final
cdef class RangeIndex:
    cdef dict _ipv4, _ipv6

    @cython.locals(tables=dict, table=dict)
    cpdef longest(self, address, after_ms)

@cython.final
cdef class AddressBans:
    cdef readonly dict groups
