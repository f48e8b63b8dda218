import cython

from dripgate.limits.rule cimport Ranking, Rule, Verdict

cdef class ZoneSpec:
    cdef readonly str name, identity
    cdef readonly long long size_bytes
    cdef readonly Rule rule
    cdef readonly object ban
    cdef readonly bint is_fleet_wide, reports_usage, reserves
    cdef readonly dict plan_rules
    cdef readonly Ranking ranking
    cdef readonly tuple secret_entries

@cython.final
cdef class Charge:
    cdef readonly ZoneSpec zone
    cdef readonly str key
    cdef readonly Rule rule
    cdef readonly long long cost
    cdef readonly bint dry_run, is_reservation
    cdef readonly int plan_mark

    cpdef Charge replace(self, Rule rule, long long cost)
    cpdef Charge moved_to(self, ZoneSpec zone, Rule rule, long long cost)
    cpdef bint is_within(self, int scope) except -1

cdef class Store

@cython.final
cdef class Receipt:
    cdef readonly Charge charge
    cdef readonly bytes fingerprint
    cdef readonly Verdict verdict
    cdef readonly str reason
    cdef readonly bint begins_ban
    cdef readonly Store charged_in
    cdef readonly tuple tally

    cpdef settle(self, long long cost, long long now_ms)
    cpdef Receipt refunded(self, long long now_ms)

cdef class Store:
    cpdef decide(self, list charges, long long now_ms, int scope, on_decided)
    cpdef adjust(self, Receipt receipt, long long amount, long long now_ms)

cpdef int narrowed(int scope, Charge charge, Verdict verdict) except -1
