import cython

from dripgate.engine.request cimport Request
from dripgate.engine.ticket cimport Ticket
from dripgate.frontends.checks.dialects cimport Dialect
from dripgate.frontends.client cimport ClientConnection
from dripgate.frontends.request_ids cimport RequestIds
from dripgate.http.heads cimport RequestHead
from dripgate.http.native cimport field_value, render
from dripgate.http.pages cimport Page
from dripgate.payloads.llm_meter cimport UsageMeter

cpdef bytes as_chunk(bytes data)

@cython.final
cdef class Exchange:
    cdef object _owner, pacer
    cdef public object timer
    cdef readonly ClientConnection client
    cdef readonly RequestHead head
    cdef readonly Request request
    cdef Ticket ticket
    cdef Dialect dialect
    cdef RequestIds request_ids
    cdef str request_id
    cdef UsageMeter _meter
    cdef public object responder
    cdef readonly int status
    cdef readonly long long arrived_ms
    cdef long long sent_bytes, uploaded_bytes, repeat_mark
    cdef bytes limit_lines, response_fields
    cdef bint outlives_client, _keeps_alive, _is_chunked, _ends_by_close, _is_ending
    cdef bint _has_probed, is_repeat

    cpdef str client_text(self)
    cdef bint is_blocked(self) except -1
    cdef set_request(self, Request request)

    @cython.locals(ids=RequestIds)
    cpdef bytes with_id(self, bytes fields)

    cpdef reply(self, Page page, bytes more_lines=*)
    cpdef start_response(self, int status, bytes fields)
    cdef UsageMeter _make_meter(self, bytes fields)
    cdef _settle_usage(self, owner, bint is_complete)
    cdef begin(self, int status, bytes status_line, bytes fields, bytes data, bint is_sized)
    cdef send(self, bytes data)
    cpdef write_body(self, bytes data)
    cpdef end(self)
    cdef _finish(self)
    cdef _stop_waiting(self)
