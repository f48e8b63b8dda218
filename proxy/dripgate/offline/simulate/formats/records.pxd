cdef class LogRecord:
    cdef readonly object traits
    cdef readonly dict fields, names, values

    cpdef text(self, variable)
    cpdef duration_ms(self, variable)
