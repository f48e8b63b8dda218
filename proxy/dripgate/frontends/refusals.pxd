import cython

from dripgate.engine.ticket cimport Ticket
from dripgate.frontends.exchange cimport Exchange
from dripgate.frontends.limit_headers cimport LimitHeaders, retry_after
from dripgate.http.native cimport field_value
from dripgate.stores.store cimport Receipt

cdef class Refusals:
    cdef object _own
    cdef LimitHeaders _limit_headers
    cdef dict _pages, _cors_lines

    @cython.locals(receipt=Receipt, zones=tuple)
    cdef send(self, Exchange exchange, Ticket ticket)
