import cython

from dripgate.limits.arithmetic cimport scale_up
from dripgate.limits.rule cimport Ranking, Rule

cpdef int plan_number_in(int plan_mark) except -1

cdef class PlanRanking(Ranking):
    cdef Rule _own
    cdef dict _rules

    @cython.locals(rule=Rule)
    cpdef long long owed_under(self, int plan_mark, tuple state, long long now_ms) except? -1
