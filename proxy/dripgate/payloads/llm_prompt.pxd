import cython

cdef dict STRUCTURE, UNKNOWN

@cython.locals(size_bytes=Py_ssize_t, pending=list, places=dict)
cpdef Py_ssize_t prompt_bytes(dict document) except -1

cdef Py_ssize_t _text_bytes(str text) except -1

cdef Py_ssize_t _scalar_bytes(value) except -1
