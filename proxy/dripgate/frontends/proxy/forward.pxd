import cython

from dripgate.frontends.exchange cimport Exchange
from dripgate.frontends.proxy.forwarder cimport Forwarder
from dripgate.frontends.proxy.slot cimport Slot
from dripgate.frontends.proxy.upload cimport Upload
from dripgate.http.heads cimport ResponseHead
from dripgate.http.native cimport field_value
from dripgate.upstream.backend cimport BackendConnection
from dripgate.upstream.balancer cimport Balancer, Target

cdef frozenset IDEMPOTENT_METHODS

@cython.locals(is_whole=bint, signs_in=bint, slot=Slot)
cpdef forward(Forwarder forwarder, Exchange exchange)

@cython.final
cdef class Forwarding:
    cdef Forwarder _forwarder
    cdef Exchange _exchange
    cdef Balancer _balancer
    cdef Slot _slot
    cdef bytes _data
    cdef tuple _failed_targets
    cdef object _buffer, _failure, _connecting
    cdef Target _target, _hung_up
    cdef BackendConnection _backend
    cdef bint _is_whole, _may_resend, _is_reused, _signs_in, _has_response
    cdef readonly bint has_begun
    cdef Upload _upload
    cdef double _sent_s, _uploaded_s

    @cython.locals(target=Target, candidates=list, is_granted=bint)
    cpdef try_next_server(self)

    @cython.locals(backend=BackendConnection)
    cdef _use(self, Target target)

    cpdef cancel(self)
    cdef _end_attempt(self)
    cdef _release(self, Target target, BackendConnection backend)
    cdef _send(self, BackendConnection backend)

    @cython.locals(is_sized=bint)
    cpdef on_response(self, ResponseHead head, bytes data, bint is_last)

    cdef _observe(self, outcome)
    cdef bytes _fields_for_client(self, ResponseHead head)

    @cython.locals(must_wait=bint)
    cpdef on_response_body(self, bytes data, bint is_last)
