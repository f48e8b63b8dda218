import cython

from dripgate.engine.selectors cimport ActiveUse

cdef class ActiveRoute:
    cdef readonly Py_ssize_t index
    cdef readonly str name, server_name, stripped_prefix
    cdef readonly long long max_body_bytes
    cdef readonly tuple uses
    cdef readonly bint is_metered

    @cython.locals(each=ActiveUse)
    cdef int status_of(self, str zone) except -1
