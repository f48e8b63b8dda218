import cython

from dripgate.stores.fingerprints cimport Fingerprints
from dripgate.stores.store cimport ZoneSpec

@cython.final
cdef class KeyNames:
    cdef Fingerprints _fingerprints
    cdef str _prefix
    cdef readonly bytes bans, nodes

    cpdef bytes fingerprint(self, str key)

    @cython.locals(digits=str)
    cpdef bytes key(self, ZoneSpec zone, bytes fingerprint)
