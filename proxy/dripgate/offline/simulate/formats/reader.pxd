from dripgate.offline.simulate.entry cimport Entry

cdef class RecordReader:
    cdef object _answers, _claim_fields, _proxies
    cdef bint _has_fractions, _keeps_denials
    cdef dict _wanted_headers
    cdef set _logged_fields
    cdef readonly set unseen_headers

    cpdef Entry entry_of(self, record)
    cdef tuple _times(self, record, set facts)
    cdef tuple _time(self, record, str variable, set facts)
    cdef _client(self, record, set facts)
    cdef _add_outcome(self, Entry entry, record, set facts)
