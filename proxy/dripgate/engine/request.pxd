import cython

@cython.final
cdef class Request:
    cdef readonly object address, headers
    cdef readonly str method, scheme, host, target, uri, args
    cdef public str server_name
    cdef public object body, claims, prompt_tokens, response
    cdef readonly long long declared_bytes
