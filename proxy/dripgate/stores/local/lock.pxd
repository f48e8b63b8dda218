cdef class Lock:
    cpdef acquire(self)
    cpdef release(self)

cdef class FileLock(Lock):
    cdef object _among_threads
    cdef int _descriptor
