import cython

cdef class ChunkedResponseBody:
    cdef readonly bint has_ended, has_surplus
    cdef str _next_line
    cdef bytes _input
    cdef object _data_left
    cdef Py_ssize_t _framing_bytes

    @cython.locals(at=Py_ssize_t, end=Py_ssize_t, pieces=list, piece=bytes)
    cpdef bytes feed(self, bytes data)

    cdef _read_line(self, bytes line)
