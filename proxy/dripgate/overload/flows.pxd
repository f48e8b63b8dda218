import cython

from dripgate.overload.lists cimport Lists

cdef long long FLOW_ROWS, PROBES, CREDIT_REQUESTS, MAX_DEBT_US, HOLD_SMOOTHING
cdef long long NEW_KEYS_PER_REQUEST, LIGHT_BURST

@cython.final
cdef class Flows:
    cdef long long[::1] _arrived_us, _key, _priority, _only_server, _held, _waiting
    cdef long long[::1] _used_us, _updated_us, _backlog, _place, _backlog_length
    cdef long long[::1] _virtual_us, _hold_us, _standing_after_us, _standing_until_us
    cdef long long[::1] _new_keys, _light_from
    cdef Lists _requests

    @cython.locals(idle=cython.longlong, probes=cython.longlong, flow=cython.longlong)
    cdef Py_ssize_t find(
        self, long long key, long long priority, long long only_server, long long now_us
    ) except -1

    cdef begin_hold(self, long long flow, long long now_us)
    cdef end_hold(self, long long flow, long long held_us, long long now_us)
    cdef add_waiting(self, long long flow, long long request)
    cdef remove_waiting(self, long long flow, long long request)
    cdef note_loss(self, long long waited_us, long long now_us)

    @cython.locals(
        best=cython.longlong,
        best_priority=cython.longlong,
        best_us=cython.longlong,
        best_order=cython.longlong,
        order=cython.longlong,
        place=cython.longlong,
    )
    cdef Py_ssize_t next_for(self, long long server, long long now_us) except -1

    @cython.locals(
        worst=cython.longlong,
        worst_priority=cython.longlong,
        most=cython.longlong,
        place=cython.longlong,
    )
    cdef Py_ssize_t to_displace(self) except -1

    cdef Py_ssize_t _next_of(self, long long flow, bint is_standing, long long now_us) except -1
    cdef long long _rank_us(self, long long flow, long long now_us) except *
    cdef long long _floor_us(self, long long priority) except *
    cdef bint _is_light(self, long long flow) except -1
    cdef _count_requests(self, long long flow, long long requests)
    cdef long long _used_by(self, long long flow, long long now_us) except *
