from dripgate.frontends.client cimport ClientConnection
from dripgate.frontends.connection_limit cimport ConnectionLimit
from dripgate.frontends.gateway cimport Gateway
from dripgate.frontends.worker_state cimport WorkerState
from dripgate.http.heads cimport RequestHead

cdef class HttpServer

cdef class ServedConnection(ClientConnection):
    cdef HttpServer _server
    cdef object _arrival
    cdef bint may_be_trusted

cdef class HttpServer:
    cdef readonly WorkerState state
    cdef readonly Gateway gateway
    cdef readonly set clients, arriving
    cdef readonly ConnectionLimit limit
    cdef list _listeners
    cdef long long _head_timeout_ms, _idle_timeout_ms, send_timeout_ms
    cdef bint _is_draining, _decides
    cdef object _is_empty, _head_parser, _deciding

    cdef add(self, ServedConnection client)
    cdef remove(self, ServedConnection client)
    cdef _configure(self, ServedConnection client)
