cdef class Batcher:
    cdef object _connection, _script, _arguments, _names, _timeout_ms, _report, _divert
    cdef object _queue, _last_error
    cdef list _in_flight
    cdef bint _is_closed
    cdef Py_ssize_t _failures
    cdef readonly object task
