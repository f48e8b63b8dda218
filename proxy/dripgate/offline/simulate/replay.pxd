from dripgate.engine.limiter cimport Limiter
from dripgate.engine.request cimport Request
from dripgate.engine.ticket cimport Ticket
from dripgate.offline.simulate.entry cimport Entry

cdef class Result:
    cdef readonly Entry entry
    cdef readonly str outcome
    cdef readonly Ticket ticket
    cdef readonly bint is_for_backend
    cdef readonly dict costs
    cdef readonly list charges

cdef class LogTimer:
    cdef readonly object callback

cdef class Schedule:
    cdef long long _now_ms
    cdef bint _holds_slots
    cdef list _events
    cdef object _order
    cdef readonly long long displaced

    cpdef advance_to(self, long long now_ms)
    cpdef run_next(self)
    cpdef add(self, Ticket ticket, long long service_ms, dict costs)
    cpdef _end(self, Ticket ticket, dict costs)

cdef class Replay:
    cdef bint _are_checks
    cdef readonly object costs, store
    cdef Limiter _limiter, _without_state
    cdef readonly Schedule schedule
    cdef list _forwards
    cdef bint _needs_estimates
    cdef str _host, _scheme
    cdef readonly long long waits_cut_short

    cpdef Result play(self, Entry entry)
    cpdef _cut_short(self, Result result)
    cpdef _conclude(self, Result result, Request request, Ticket ticket)
    cpdef Request request_of(self, Entry entry)
