import cython

cdef class Locations:
    cdef dict _exact, _prefixes
    cdef list _regexes, _prefix_lengths

    @cython.locals(entry=tuple, length=Py_ssize_t)
    cpdef find(self, str uri)

cdef class Router:
    cdef Locations _other_hosts
    cdef dict _hosts
    cdef bint _has_wildcards

    @cython.locals(locations=Locations)
    cpdef find(self, str host, str uri)
