import cython

from dripgate.engine.ban_check cimport BanCheck
from dripgate.engine.request cimport Request
from dripgate.engine.route cimport ActiveRoute
from dripgate.engine.routing cimport Router
from dripgate.engine.selectors cimport ActiveDenyRule, ActiveUse
from dripgate.engine.ticket cimport Ticket
from dripgate.engine.token_reader cimport TokenReader
from dripgate.stores.store cimport Store

cdef class Limiter:
    cdef readonly object policy, readers
    cdef readonly Store store
    cdef readonly tuple deny
    cdef object _delay_queue, _max_delayed
    cdef dict _for_descriptors, _overrides
    cdef BanCheck _bans
    cdef Router _router
    cdef readonly TokenReader tokens
    cdef bint _unrouted_reads_claims

    @cython.locals(route=ActiveRoute)
    cpdef Ticket check(self, Request request, long long now_ms)

    @cython.locals(route=ActiveRoute)
    cpdef tuple prepare(self, Request request, long long now_ms)

    cpdef decide(self, Ticket ticket, list charges)

    @cython.locals(reads_claims=bint)
    cdef Ticket _screen(self, Request request, ActiveRoute route, long long now_ms)

    cpdef check_body(self, Request request, Ticket ticket, body, long long now_ms)

@cython.locals(each=ActiveDenyRule)
cdef bint _is_denied(Request request, tuple rules, Ticket ticket) except -1

@cython.locals(each=ActiveUse)
cdef list _charges_for(Request request, tuple uses, Ticket ticket)
