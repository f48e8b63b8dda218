cdef class Lock:
    cpdef long long acquire(self) except -1
    cpdef release(self)

cdef class FileLock(Lock):
    cdef object _among_threads
    cdef int _descriptor
