import cython

from dripgate.overload.flows cimport Flows
from dripgate.overload.lists cimport Lists
from dripgate.overload.samples cimport Samples
from dripgate.overload.servers cimport ServerSlots
from dripgate.stores.local.lock cimport Lock
from dripgate.stores.local.words cimport order_stores

cdef long long REQUEST_ROWS, WORKER_ROWS, FREE, WAITING, GRANTED, HOLDING, SHED, TOLD

@cython.final
cdef class Scheduler:
    cdef Lock _lock
    cdef readonly ServerSlots servers
    cdef readonly Samples samples
    cdef Flows _flows
    cdef Lists _free, _mail
    cdef readonly long long[::1] size, length, address
    cdef long long[::1] _changing, _state, _worker, _flow, _server, _arrived_us, _granted_us
    cdef long long[::1] _highest, _pid, _mailed_us
    cdef readonly list to_wake

    cpdef lock(self, long long now_us)
    cpdef unlock(self)
    cpdef Py_ssize_t collect(self, long long worker, long long now_us) except -1

    @cython.locals(worker=cython.longlong)
    cpdef maintain(self, long long now_us)

    cpdef Py_ssize_t take(
        self, long long worker, long long key, long long priority, long long server, long long now_us
    ) except -1

    cpdef Py_ssize_t enqueue(
        self,
        long long worker,
        long long key,
        long long priority,
        long long only_server,
        long long now_us,
    ) except -1

    cpdef Py_ssize_t server_of(self, long long request) except -1
    cpdef put_back(self, long long request, long long now_us)
    cpdef note_loss(self, long long request, long long now_us)

    cpdef observe(
        self,
        long long request,
        long long route,
        long long outcome,
        long long latency_us,
        long long now_us,
    )

    cpdef finish(self, long long request, long long now_us)
    cdef Py_ssize_t _new_request(self, long long worker, long long flow, long long now_us) except -1
    cdef _wait(self, long long request, long long now_us)

    @cython.locals(server=cython.longlong, request=cython.longlong, has_granted=bint)
    cdef _dispatch(self, long long now_us)

    cdef _send(self, long long request, long long state, long long now_us)
    cdef _start_waiting(self, long long request)
    cdef _stop_waiting(self, long long request)
    cdef _occupy(self, long long request, long long server, long long now_us)
    cdef _vacate(self, long long request, long long now_us)
    cdef _set_state(self, long long request, long long state)
    cdef _begin_changes(self, long long now_us)

    @cython.locals(request=cython.longlong, each=cython.longlong)
    cdef _rebuild(self, long long now_us)
