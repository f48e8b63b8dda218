import cython

from dripgate.offline.simulate.measures cimport Series

cdef Py_ssize_t COUNT_EVERY

@cython.final
cdef class Moments:
    cdef long long _first_s, _end_s, _kept_until_s, _length_s, _step_s, _requests, _hit, _most
    cdef list _uncounted
    cdef object _counted
    cdef dict _kept

    cdef add(self, long long now_s, str client, bint is_hit)
    cdef _count(self)
    cdef _end_moment(self)
    cdef _moment(self, long long start_s)
    cdef _widen_to(self, long long last_s)

@cython.final
cdef class Traffic:
    cdef Series _outcomes
    cdef Moments _seconds, _minutes

    @cython.locals(is_hit=cython.bint)
    cdef add(self, long long now_s, str client, int column)
