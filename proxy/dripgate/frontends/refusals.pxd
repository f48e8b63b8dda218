import cython

from dripgate.engine.ticket cimport Ticket
from dripgate.frontends.exchange cimport Exchange
from dripgate.frontends.limit_headers cimport LimitHeaders
from dripgate.http.native cimport field_value
from dripgate.stores.store cimport Receipt

cdef class Refusals:
    cdef object _own
    cdef LimitHeaders _limit_headers
    cdef dict _pages, _cors_lines
    cdef bint _is_for_sdks

    @cython.locals(receipt=Receipt, zones=tuple)
    cdef send(self, Exchange exchange, Ticket ticket)

    cdef _send_final(self, Exchange exchange, Ticket ticket)
    cdef bytes _cors_lines_for(self, Exchange exchange)
