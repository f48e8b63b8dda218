import cython

cdef long long MAX_AMOUNT, SMALL_AMOUNT, SMALL_NUMERATOR

cpdef long long ceil_div(long long dividend, long long divisor) except? -1

@cython.locals(unbounded=object)
cpdef long long scale_down(long long amount, long long numerator, long long denominator) except -1

@cython.locals(unbounded=object)
cpdef long long scale_up(long long amount, long long numerator, long long denominator) except -1
