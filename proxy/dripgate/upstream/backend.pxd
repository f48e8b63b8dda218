import cython

from dripgate.http.connection cimport Connection
from dripgate.http.heads cimport ResponseHead
from dripgate.http.native cimport read_plain_response
from dripgate.http.write_batch cimport WriteBatch

cdef class BackendConnection(Connection):
    cdef readonly str address
    cdef public object listener
    cdef public bint is_private, is_reusable
    cdef readonly long long idle_ms
    cdef bint _answers_head, _is_expecting
    cdef long long _body_left, _read_timeout_ms
    cdef ResponseHead _head
    cdef object _head_reader, _chunks, _poll

    cpdef send_request(self, listener, bytes data, bint is_head, WriteBatch batch)
    cpdef expect_within(self, long long read_timeout_ms)
    cpdef hold_response(self, bint holds)
    cpdef detach(self)
    cpdef bint is_silent(self) except -1

    @cython.locals(head=ResponseHead, is_first=bint, is_last=bint)
    cdef receive(self, bytes data)

    @cython.locals(head=ResponseHead, end=Py_ssize_t)
    cdef bytes _read_head(self, bytes data)

    cdef bytes _read_body(self, ResponseHead head, bytes data)
    cdef _stop_expecting(self)
    cdef _complete(self, bint is_reusable)
