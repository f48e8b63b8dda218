import cython

from dripgate.frontends.exchange cimport Exchange
from dripgate.frontends.proxy.request_head cimport HeadWriter
from dripgate.frontends.proxy.upload cimport Upload
from dripgate.frontends.worker_state cimport WorkerState
from dripgate.http.heads cimport ResponseHead
from dripgate.http.native cimport field_value
from dripgate.upstream.backend cimport BackendConnection
from dripgate.upstream.balancer cimport Balancer, Target

cdef frozenset IDEMPOTENT_METHODS

cdef class Forwarder:
    cdef WorkerState state
    cdef Balancer balancer
    cdef object upstream_name, upgrades, timeouts, _rewrite
    cdef long long read_ms, send_ms, max_body_bytes
    cdef bint keeps_alive
    cdef HeadWriter _head_writer

    @cython.locals(is_whole=bint, signs_in=bint)
    cdef forward(self, Exchange exchange)

@cython.final
cdef class Forwarding:
    cdef Forwarder _forwarder
    cdef Exchange _exchange
    cdef bytes _data
    cdef tuple _failed_targets
    cdef object _failure, _connecting
    cdef Target _target, _hung_up
    cdef BackendConnection _backend
    cdef bint _is_whole, _may_resend, _is_reused, _signs_in
    cdef Upload _upload
    cdef double _sent_s

    @cython.locals(target=Target)
    cdef bint try_pinned_connection(self, pins) except -1

    @cython.locals(target=Target)
    cdef try_next_server(self)
    cpdef cancel(self)
    cdef _release(self, Target target, BackendConnection backend)
    cdef _send(self, BackendConnection backend)

    @cython.locals(is_sized=bint)
    cpdef on_response(self, ResponseHead head, bytes data, bint is_last)

    cdef bytes _fields_for_client(self, ResponseHead head)
    cpdef on_response_body(self, bytes data, bint is_last)
