import cython

cdef class Clock:
    cdef long long _anchor_ns

    @cython.locals(elapsed_ns=cython.longlong)
    cpdef long long now_ms(self) except? -1

    @cython.locals(elapsed_ns=cython.longlong)
    cpdef long long now_us(self) except? -1

cdef class Timer:
    cdef object _callback, _due_ns, _handle
