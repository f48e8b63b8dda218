import cython

from dripgate.engine.ticket cimport Ticket
from dripgate.http.native cimport render
from dripgate.stores.store cimport Receipt
from dripgate.telemetry.line_writer cimport LineWriter

cdef class AccessLog:
    cdef LineWriter _writer
    cdef object _secret, _secret_variables
    cdef bint _masks_every_argument, _masks_any_argument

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
    )

    cdef str _masked(self, str target)
