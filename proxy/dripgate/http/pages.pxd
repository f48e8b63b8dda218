cdef class Page:
    cdef readonly int status
    cdef readonly bytes status_line, fields, body
