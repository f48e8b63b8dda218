import cython

cdef Py_ssize_t MAX_CACHED_KEYS, MAX_CACHED_KEY_LENGTH

@cython.final
cdef class Fingerprints:
    cdef dict _cached
    cdef object _new_hasher

    cdef bytes of(self, str key)
