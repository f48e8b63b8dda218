cpdef tuple read_plain_request(bytes data, Py_ssize_t start)
cpdef tuple read_plain_response(bytes data)
cpdef list field_values(bytes fields, str name)
cpdef str field_value(bytes fields, str name)
cpdef list sole_values(bytes fields, tuple lower_names)
cpdef bytes render(tuple parts)

cdef class FieldFilter:
    cdef list _names
    cdef void *_spans
    cdef bint _drops_odd_names
    cpdef bytes apply(self, bytes fields)
