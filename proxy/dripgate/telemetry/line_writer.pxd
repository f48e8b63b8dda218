cdef class LineWriter:
    cdef int _descriptor
    cdef object _pending, _closing, _thread
    cdef long long _queued_bytes, _taken_bytes, _overflowed_lines, _failed_lines, _reported_lines

    cpdef write(self, bytes line)
