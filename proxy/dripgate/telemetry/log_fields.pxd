import cython

from dripgate.engine.request cimport Request

cdef Py_ssize_t MAX_VALUE_LENGTH

@cython.final
cdef class LogFields:
    cdef object _hashed, _masked_target, _readers, _secrets
    cdef list _fields
    cdef readonly bint reads_response

    cpdef bytes render(self, Request request)

@cython.locals(text=str)
cdef str _value(list parts, Request request)
