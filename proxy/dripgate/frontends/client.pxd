import cython

from dripgate.engine.address cimport Address
from dripgate.frontends.worker_state cimport WorkerState
from dripgate.http.connection cimport Connection
from dripgate.http.heads cimport RequestHead
from dripgate.http.native cimport field_value, read_plain_request

cdef Py_ssize_t BUFFER_BYTES

cdef class ClientConnection(Connection):
    cdef readonly WorkerState state
    cdef readonly Address address
    cdef readonly object listener
    cdef readonly str scheme, decide_for
    cdef str authority, host
    cdef object pins, held_body
    cdef readonly bint is_trusted, was_refused, allows_keep_alive
    cdef long long head_timeout_ms, idle_timeout_ms
    cdef object head_parser
    cdef Py_ssize_t max_head_bytes
    cdef bytes _input
    cdef Py_ssize_t _offset, _checked_bytes, _body_bytes, _linger_left_bytes
    cdef long long _body_left
    cdef list _body
    cdef object _chunks, _sink, _on_half_close
    cdef bint _is_awaiting_turn, _is_half_closed

    cdef on_request(self, RequestHead head)
    cdef on_gone(self)
    cdef bint has_whole_request(self) except -1
    cdef ask_for_body(self, RequestHead head)
    cdef bytes take_body(self)
    cdef end_request(self, bint keeps_alive, bint client_is_done)

    cdef _read(self)

    @cython.locals(head=RequestHead)
    cdef _read_request(self)

    @cython.locals(data=bytes, start=Py_ssize_t, end=Py_ssize_t, plain=tuple)
    cdef RequestHead _read_head(self)

    cdef _begin_body(self, RequestHead head)
    cdef _read_body(self)
    cdef _add_to_body(self, bytes data)
    cdef _consume_up_to(self, Py_ssize_t end)

    @cython.locals(is_reading_head=bint)
    cdef _regulate(self)

    cdef _await_request(self)
    cdef _await_turn(self)
