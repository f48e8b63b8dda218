import cython

from dripgate.engine.ticket cimport Ticket, outcome_of
from dripgate.stores.store cimport Receipt

cdef class Histogram:
    cdef readonly list counts
    cdef readonly double sum_s

    @cython.locals(bound_s=double, bucket=Py_ssize_t)
    cpdef observe(self, double duration_s)

@cython.final
cdef class Count:
    cdef readonly long long value

@cython.final
cdef class Tally:
    cdef dict _counts

    @cython.locals(counts=dict, total=Count)
    cpdef add(self, str subject, label, long long count)

cdef class TopKeys:
    cdef readonly dict counts, labels

cdef class Counters:
    cdef readonly Tally decisions, requests
    cdef readonly object events, delays, latencies, queue_waits
    cdef readonly dict latest_clients
    cdef readonly str latest_banned

    cpdef count_request(self, Ticket ticket, int status, str client)

    @cython.locals(receipt=Receipt)
    cpdef count_decisions(self, Ticket ticket, str client)

    @cython.locals(histogram=Histogram)
    cdef observe_latency(self, upstream, double duration_s)

    cdef _count_refusal(self, Receipt receipt, str client)
