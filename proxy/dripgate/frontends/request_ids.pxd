import cython

from dripgate.engine.request cimport make_request_id
from dripgate.http.native cimport FieldFilter, field_value, render

@cython.final
cdef class RequestIds:
    cdef str _lower_name
    cdef bytes _line_start
    cdef FieldFilter _without_id

    cpdef str id_for(self, bytes fields, bint is_trusted)
    cpdef bytes with_id(self, bytes fields, str request_id)
