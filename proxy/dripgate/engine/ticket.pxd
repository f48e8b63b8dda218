import cython

from dripgate.engine.request cimport Request
from dripgate.engine.route cimport ActiveRoute
from dripgate.stores.store cimport Charge, Receipt, Store

@cython.final
cdef class Ticket:
    cdef readonly ActiveRoute route
    cdef readonly long long now_ms, slot_wait_ms, wait_ms
    cdef readonly bint awaits_response, is_pending
    cdef readonly list charges, receipts
    cdef readonly tuple denials, empty_keys, unjudged
    cdef readonly dict costs
    cdef readonly str outcome, refusal, detail
    cdef readonly Receipt cause
    cdef readonly int status
    cdef public long long llm_estimate, queued_ms
    cdef public bint needs_claims
    cdef readonly object ban
    cdef public object on_ban, on_decided
    cdef Store _store
    cdef long long _earlier_wait_ms
    cdef object _delay_queue, _max_delayed, _pending
    cdef bint _is_settled, _is_waiting

    cpdef bint needs_body(self) except -1
    cdef refuse(self, str reason, int status, str detail=*)
    cdef refuse_banned(self, ban, int status, Receipt receipt)

    @cython.locals(charge=Charge)
    cdef decide(self, list charges)

    cpdef end_wait(self)

    @cython.locals(receipt=Receipt)
    cpdef settle(self, long long now_ms)

    @cython.locals(receipt=Receipt)
    cpdef settle_costs(self, Request request, long long now_ms)

    @cython.locals(receipt=Receipt)
    cpdef _on_receipts(self, list receipts)

    cdef Receipt _refunded(self, Receipt receipt, long long now_ms)
    cdef _announce(self)

    @cython.locals(
        receipt=Receipt,
        refuser=Receipt,
        retry_ms=cython.longlong,
        delay_ms=cython.longlong,
        dry_delay_ms=cython.longlong,
    )
    cdef _conclude(self)

    cdef int _status_of(self, Receipt refuser) except -1

cpdef str outcome_of(Receipt receipt)
