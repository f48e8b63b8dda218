import cython

@cython.final
cdef class ServerSlots:
    cdef readonly long long[::1] limit, in_flight
    cdef long long[::1] _suspended_until_us, _highest

    cdef Py_ssize_t highest(self) except -1
    cpdef bint has_room(self, long long server) except -1
    cdef bint may_grant(self, long long server, long long now_us) except -1
    cdef suspend(self, long long server, long long until_us)
    cdef occupy(self, long long server)
    cdef vacate(self, long long server)
