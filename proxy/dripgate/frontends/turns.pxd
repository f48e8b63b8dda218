cdef Py_ssize_t MIN_PER_TURN, MAX_TURNS

cdef class TurnQueue:
    cdef object _waiting, _call_soon
    cdef bint _is_scheduled

    cpdef add(self, connection)
