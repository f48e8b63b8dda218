import cython

from dripgate.engine.limiter cimport Limiter
from dripgate.engine.ticket cimport Ticket
from dripgate.frontends.body_reader cimport BodyReader
from dripgate.frontends.checks.dialects cimport Dialect
from dripgate.frontends.client cimport ClientConnection
from dripgate.frontends.exchange cimport Exchange
from dripgate.frontends.intake cimport read_request
from dripgate.frontends.limit_headers cimport LimitHeaders
from dripgate.frontends.proxy.forward cimport Forwarding, forward
from dripgate.frontends.proxy.forwarder cimport Forwarder
from dripgate.frontends.refusals cimport Refusals
from dripgate.frontends.request_ids cimport RequestIds
from dripgate.frontends.worker_state cimport WorkerState
from dripgate.http.heads cimport RequestHead
from dripgate.telemetry.access_log cimport AccessLog

cdef class Gateway:
    cdef readonly object config, proxies, queues, token_gate, upstreams
    cdef readonly Limiter limiter
    cdef public long long in_flight
    cdef readonly AccessLog access_log
    cdef WorkerState _state
    cdef readonly LimitHeaders limit_headers
    cdef readonly Refusals refusals
    cdef RequestIds _request_ids
    cdef list _answers
    cdef dict _body_readers, _dialects
    cdef readonly dict own_errors
    cdef long long _body_budget_bytes
    cdef object _odd_names, _parse_queue

    cdef handle(self, ClientConnection client, RequestHead head)
    cdef Exchange _begin(self, ClientConnection client, RequestHead head)

    @cython.locals(dialect=Dialect, mark=cython.longlong)
    cdef _handle_check(self, Exchange exchange)

    @cython.locals(ticket=Ticket)
    cdef _decide(self, Exchange exchange, long long now_ms)

    cpdef _decide_with_claims(self, Exchange exchange)

    @cython.locals(head=RequestHead)
    cdef refuse_unread(self, ClientConnection client, object error, bint lingers)

    cpdef _act(self, Exchange exchange, Ticket ticket)
    cpdef _end_wait(self, Exchange exchange, Ticket ticket)

    cdef BodyReader _body_reader_for(self, Ticket ticket)
    cdef _read_body(self, Exchange exchange, Ticket ticket)
    cpdef _check_body(self, Exchange exchange, Ticket ticket, body)
    cpdef _refuse_for_room(self, Exchange exchange, Ticket ticket)

    @cython.locals(forwarder=Forwarder)
    cdef _answer(self, Exchange exchange, Ticket ticket)

    cdef _answer_check(self, Exchange exchange, Ticket ticket)
    cdef _buffer_body(self, Exchange exchange, Ticket ticket, Forwarder forwarder)
    cpdef bint waits_after_abort(self, Exchange exchange) except -1
    cpdef settle_costs(self, Exchange exchange, response)
    cpdef finish(self, Exchange exchange)

cpdef _refuse_for_keys(Ticket ticket)
