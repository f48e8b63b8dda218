import cython

from dripgate.engine.request cimport Request
from dripgate.engine.ticket cimport Ticket
from dripgate.http.native cimport render
from dripgate.stores.store cimport Receipt
from dripgate.telemetry.line_writer cimport LineWriter
from dripgate.telemetry.log_fields cimport LogFields

@cython.final
cdef class Masker:
    cdef object _secret, _secret_variables
    cdef bint _masks_every_argument, _masks_any_argument

    cpdef str masked_target(self, str target)
    cpdef str hashed(self, str text)

cdef class AccessLog:
    cdef LineWriter _writer
    cdef Masker _masker
    cdef LogFields _fields
    cdef readonly bint reads_response

    @cython.locals(cause=Receipt)
    cpdef write(
        self,
        long long arrived_ms,
        long long ended_ms,
        str client,
        str method,
        str host,
        str target,
        int status,
        long long sent_bytes,
        Ticket ticket,
        Request request=*,
        str request_id=*,
    )
