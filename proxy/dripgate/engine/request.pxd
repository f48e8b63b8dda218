import cython

from dripgate.engine.address cimport Address

@cython.final
cdef class Request:
    cdef readonly Address address
    cdef readonly object headers
    cdef readonly str method, scheme, host, target, uri, args
    cdef public str id, server_name
    cdef public bint is_check
    cdef public object body, claims, prompt_tokens, response
    cdef readonly long long declared_bytes

cpdef str make_request_id()
