cdef class Page:
    cdef readonly int status
    cdef readonly bytes status_line, fields, body

cdef class DateLine:
    cdef long long _unix_s
    cdef bytes _line

    cdef bytes at(self, long long now_ms)
