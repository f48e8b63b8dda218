import cython

cdef Py_ssize_t LATEST, EARLIER, START, END, USED, GRANT

@cython.locals(words=list)
cpdef tuple with_admission(tuple ledger, tuple period, now_ms, cost, grant)

cdef Py_ssize_t _ending_at(tuple ledger, end_ms) except -1
cdef Py_ssize_t _running_at(tuple ledger, now_ms) except -1
