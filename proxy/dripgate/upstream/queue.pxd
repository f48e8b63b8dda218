import cython

from dripgate.clock cimport Clock
from dripgate.overload.scheduler cimport Scheduler
from dripgate.stores.fingerprints cimport Fingerprints
from dripgate.stores.local.words cimport word_of
from dripgate.upstream.balancer cimport Balancer, Target

@cython.final
cdef class UpstreamQueue:
    cdef readonly Balancer balancer
    cdef Clock _clock
    cdef Scheduler _scheduler
    cdef dict _rows, _targets, _waiting
    cdef Fingerprints _fingerprints
    cdef object _timer, _wake_socket
    cdef long long _worker

    cdef long long hash_of(self, str key) except *
    cdef list with_room(self, list targets)

    @cython.locals(server=cython.longlong)
    cdef Py_ssize_t take(self, long long key, long long priority, Target target) except -1

    @cython.locals(server=cython.longlong)
    cdef Py_ssize_t enqueue(self, long long key, long long priority, Target only, waiter) except -1

    cdef Target target_of(self, long long request)
    cdef put_back(self, long long request, waiter)
    cdef observe(self, long long request, long long route, long long outcome, long long latency_us)
    cdef finish(self, long long request, bint is_lost)
    cdef long long _lock(self) except *

    @cython.locals(worker=cython.longlong)
    cdef _unlock(self)

    cdef _wait(self, long long request, waiter)
