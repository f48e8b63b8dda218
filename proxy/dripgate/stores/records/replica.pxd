import cython

@cython.final
cdef class Replica:
    cdef readonly object table
    cdef object _journal, _on_error
    cdef long long[::1] _word
    cdef long long _seen

    cpdef refresh(self)
    cdef _catch_up(self)
