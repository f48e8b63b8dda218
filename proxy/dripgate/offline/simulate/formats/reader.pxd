from dripgate.offline.simulate.entry cimport Entry
from dripgate.offline.simulate.formats.records cimport Record

cdef class RecordReader:
    cdef object _answers, _claim_fields, _proxies
    cdef bint _has_fractions, _keeps_denials
    cdef dict _wanted_headers
    cdef set _logged_fields
    cdef readonly set unseen_headers

    cpdef Entry entry_of(self, Record record)
    cdef tuple _times(self, Record record, set facts)
    cdef tuple _time(self, Record record, str variable, set facts)
    cdef _client(self, Record record, set facts)
    cdef _add_outcome(self, Entry entry, Record record, set facts)

cdef _duration_ms(Record record)
cdef tuple _request(Record record, set facts)
cdef _scheme(Record record, target)
cdef _service_ms(Record record, duration_ms)
