cdef class Lock:
    cpdef acquire(self)
    cpdef release(self)

cdef class FileLock(Lock):
    cdef int _descriptor
