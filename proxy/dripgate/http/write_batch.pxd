import cython

from dripgate.http.connection cimport Connection

cdef Py_ssize_t MAX_BATCHED_BYTES

@cython.final
cdef class WriteBatch:
    cdef list _waiting
    cdef object _call_soon

    cpdef write(self, Connection connection, bytes data)

    @cython.locals(waiting=list, connection=Connection)
    cpdef _flush(self)
