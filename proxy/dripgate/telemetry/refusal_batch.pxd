import cython

from dripgate.engine.ticket cimport Ticket
from dripgate.stores.store cimport Receipt
from dripgate.telemetry.refused_ids cimport RefusedIds, hash_of_id

@cython.final
cdef class SubjectRefusals:
    cdef readonly long long count
    cdef long long first_ms, last_ms, wait_ms
    cdef int status
    cdef str label
    cdef bytes fingerprint, alias

    cdef tuple as_row(self)

@cython.final
cdef class RefusalBatch:
    cdef public object fleet_fingerprint
    cdef dict _entries
    cdef long long _start_ms
    cdef RefusedIds _ids
    cdef bytes _id_hash

    @cython.locals(entry=SubjectRefusals)
    cpdef take(self)

    @cython.locals(receipt=Receipt, is_by_zone=bint, at_ms=cython.longlong)
    cpdef note(self, Ticket ticket, str client, str request_id=*)

    @cython.locals(subject=tuple, fingerprint=bytes, alias=bytes)
    cdef _note_receipt(self, Receipt receipt, str client, str route, long long at_ms, int status)

    cdef _note_keyless(self, tuple subject, long long at_ms, long long wait_ms, int status)

    @cython.locals(entry=SubjectRefusals)
    cdef bint _repeat(self, tuple subject, long long at_ms, long long wait_ms) except -1

    cdef _make_room(self)
