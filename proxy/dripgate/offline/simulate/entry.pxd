cdef class Entry:
    cdef public long long time_ms, service_ms
    cdef public bint is_whole_second
    cdef public object address, answer, claims, headers
    cdef public str method, authority, scheme, target
