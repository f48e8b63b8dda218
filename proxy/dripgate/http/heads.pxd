import cython

from dripgate.http.native cimport FieldFilter, field_value, field_values

cdef FieldFilter _WITHOUT_HOP_BY_HOP
cdef frozenset _NO_OPTIONS
cdef dict _USUAL_OPTIONS

@cython.final
cdef class RequestHead:
    cdef readonly str method, target, authority, upgrade
    cdef readonly bytes fields
    cdef readonly frozenset options
    cdef readonly long long body_bytes
    cdef readonly bint is_http_11, is_chunked, wants_close

    cpdef drop_connection_headers(self)

@cython.final
cdef class ResponseHead:
    cdef readonly int status
    cdef readonly bytes status_line, fields, passed_fields
    cdef readonly long long body_bytes
    cdef readonly bint is_chunked, keeps_alive

    cdef bint has_no_body(self, bint answers_head) except -1

@cython.locals(digits=str, digit=Py_UCS4, length=cython.longlong)
cdef long long _content_length(bytes fields) except -2
cdef frozenset _connection_options(bytes fields)
cdef bytes _without_named(bytes fields, frozenset options, frozenset kept)
