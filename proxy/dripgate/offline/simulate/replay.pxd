from dripgate.engine.limiter cimport Limiter
from dripgate.engine.request cimport Request
from dripgate.engine.ticket cimport Ticket
from dripgate.offline.simulate.lines cimport Entry

cdef class Result:
    cdef readonly Entry entry
    cdef readonly str outcome
    cdef readonly Ticket ticket
    cdef readonly bint is_for_backend
    cdef readonly dict costs
    cdef readonly list charges

cdef class Schedule:
    cdef bint _holds_slots
    cdef list _events
    cdef object _order
    cdef readonly long long displaced

    cpdef advance_to(self, long long now_ms)
    cpdef add(self, Ticket ticket, long long now_ms, long long service_ms, dict costs)

cdef class Replay:
    cdef readonly object costs, store
    cdef Limiter _limiter, _without_state
    cdef readonly Schedule schedule
    cdef list _forwards
    cdef bint _needs_estimates
    cdef str _host, _scheme

    cpdef Result play(self, Entry entry)
    cpdef Request request_of(self, Entry entry)
