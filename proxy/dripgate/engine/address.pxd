import cython

@cython.final
cdef class Address:
    cdef readonly str text
    cdef readonly object number
    cdef readonly int bits
    cdef str _group
    cdef int _group_prefix

    cpdef str grouped(self, int ipv6_prefix, int ipv4_prefix=*)
