import cython

from dripgate.frontends.worker_state cimport WorkerState
from dripgate.holdings cimport Holdings

cdef class ConnectionLimit:
    cdef WorkerState _state
    cdef Holdings _held
    cdef object _proxies, _per_address
    cdef Py_ssize_t _capacity
    cdef str _name
    cdef bint _requests_name_clients

    @cython.locals(held=Holdings)
    cpdef bint admit(self, occupant, peer) except -1

    cpdef release(self, occupant)
