import cython

from dripgate.upstream.breaker cimport CircuitBreaker
from dripgate.upstream.pool cimport Pool

cdef class Target:
    cdef readonly Pool pool
    cdef readonly CircuitBreaker breaker
    cdef readonly bint is_healthy
    cdef readonly object check_fault
    cdef readonly long long weight
    cdef public long long active, credit

cdef class Balancer:
    cdef object _upstream, _choose_among
    cdef readonly list targets
    cdef list _checks

    @cython.locals(target=Target)
    cpdef list candidates(self, long long now_ms, tuple tried, Target avoided)

    @cython.locals(chosen=Target)
    cpdef Target choose(self, list candidates, long long now_ms)

@cython.locals(target=Target, chosen=Target, total_weight=cython.longlong)
cpdef Target _round_robin(list targets)
