cdef class Entry:
    cdef public long long time_ms, service_ms
    cdef public bint is_whole_second
    cdef public object address, answer, claims, headers
    cdef public str method, authority, target

cdef class LineParser:
    cdef object _answers, _claim_fields, _proxies
    cdef bint _keeps_denials, _keeps_headers, _reads_trailer, _has_fractions
    cdef readonly set unseen_headers, logged_fields

    cpdef Entry parse(self, str line)
