import cython

@cython.final
cdef class Claims:
    cdef readonly dict members, texts
    cdef readonly long long expires_ms
