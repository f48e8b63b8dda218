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

    cdef send(self, Exchange exchange, Ticket ticket)

    @cython.locals(receipt=Receipt, zones=tuple)
    cpdef page_for(self, Ticket ticket)

    cpdef bytes lines_for(self, Ticket ticket, str origin)
    cdef _final_page(self, Ticket ticket)
    cdef bytes _final_lines(self, Ticket ticket)
