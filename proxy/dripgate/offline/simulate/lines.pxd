import cython

from dripgate.offline.simulate.entry cimport Entry

cdef object _match_usual

cdef class LineParser:
    cdef object _answers, _proxies, _records
    cdef bint _keeps_headers, _reads_trailer
    cdef str _stamp
    cdef long long _time_ms
    cdef readonly object log_format
    cdef readonly set unseen_headers, logged_fields

    @cython.locals(stamp=str, target=str)
    cpdef Entry parse_usual(self, str line)
    cpdef Entry parse(self, str line)
    cdef Entry _common_entry(self, found, address, str stamp, str method, str target)
