import cython

@cython.final
cdef class Peaks:
    cdef readonly long long before, after
    cdef long long _now_s, _arrived, _sent
    cdef dict _sent_later

    cdef add(self, long long now_s, bint is_sent, long long sent_s)
    cdef _end_second(self)

@cython.final
cdef class Series:
    cdef long long _first_s, _end_s, _step_s
    cdef Py_ssize_t _columns
    cdef dict _rows
    cdef list _row

    cdef add(self, long long now_s, Py_ssize_t column)
    cdef _widen_to(self, long long last_s)
