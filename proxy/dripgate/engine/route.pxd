import cython

from dripgate.engine.selectors cimport ActiveUse

cdef class ActiveRoute:
    cdef readonly Py_ssize_t index
    cdef readonly str name, server_name, stripped_prefix
    cdef readonly long long max_body_bytes, max_inspected_bytes
    cdef readonly tuple deny, uses
    cdef public ActiveRoute for_gateway
    cdef readonly object body_variables, cost_variables, logged_body_variables
    cdef readonly bint enforces_claims, has_variable_costs, is_metered, reads_claims

    @cython.locals(each=ActiveUse)
    cpdef ActiveUse use_of(self, str zone)
