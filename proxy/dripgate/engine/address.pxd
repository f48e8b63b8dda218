import cython

@cython.final
cdef class Address:
    cdef readonly str text
    cdef readonly object number
    cdef readonly int bits

    cpdef str grouped(self, int ipv6_prefix, int ipv4_prefix=*)
