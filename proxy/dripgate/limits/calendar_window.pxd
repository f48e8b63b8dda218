import cython

from dripgate.limits.rule cimport Rule, Verdict

cdef class CalendarWindow(Rule):
    cdef readonly long long limit, day
    cdef readonly str unit, time_zone
    cdef readonly bint is_day_variable
    cdef long long _slack_ms, _max_ahead_ms
    cdef object _calendar
    cdef dict _by_day

    @cython.locals(end_ms=cython.longlong, count=cython.longlong)
    cpdef Verdict decide(self, tuple state, long long now_ms, long long cost)

    @cython.locals(end_ms=cython.longlong, count=cython.longlong)
    cpdef long long owed(self, tuple state, long long now_ms) except? -1
