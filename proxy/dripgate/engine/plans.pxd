import cython

from dripgate.engine.request cimport Request
from dripgate.limits.rule cimport Rule

@cython.final
cdef class Terms:
    cdef readonly Rule rule
    cdef readonly str plan
    cdef readonly int plan_mark
    cdef readonly bint is_counted
    cdef readonly long long most_cost
    cdef dict by_day

@cython.final
cdef class ActivePlans:
    cdef readonly Terms own
    cdef dict _by_override, _by_plan, _records
    cdef object _overrides, _read_day, _read_plan, _use

    @cython.locals(terms=Terms)
    cpdef Terms terms_for(self, str key, Request request, long long now_ms)

    cdef Terms _on_billing_day(self, Terms terms, Request request)
    cdef Terms _overridden(self, str plan, str value)
