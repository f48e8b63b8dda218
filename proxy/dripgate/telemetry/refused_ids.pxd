import cython

cdef Py_ssize_t HASH_BYTES

cpdef bytes hash_of_id(str request_id, fleet_fingerprint)

@cython.final
cdef class RefusedIds:
    cdef readonly dict hashes
    cdef Py_ssize_t _max_bytes, _size_bytes

    cpdef add(self, tuple subject, hashes)
