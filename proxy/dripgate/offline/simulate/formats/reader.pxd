from dripgate.offline.simulate.entry cimport Entry
from dripgate.offline.simulate.formats.records cimport LogRecord

cdef class RecordReader:
    cdef object _answers, _claim_fields, _proxies
    cdef bint _has_fractions, _keeps_denials
    cdef dict _wanted_headers
    cdef set _logged_fields
    cdef readonly set unseen_headers

    cpdef Entry entry_of(self, LogRecord record)
    cdef tuple _times(self, LogRecord record, set facts)
    cdef tuple _time(self, LogRecord record, str variable, set facts)
    cdef _client(self, LogRecord record, set facts)
    cdef _add_outcome(self, Entry entry, LogRecord record, set facts)

cdef _duration_ms(LogRecord record)
cdef tuple _request(LogRecord record, set facts)
cdef _scheme(LogRecord record, target)
cdef _service_ms(LogRecord record, duration_ms)
