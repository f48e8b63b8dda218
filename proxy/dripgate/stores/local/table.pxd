import cython

from dripgate.limits.rule cimport Ranking
from dripgate.stores.local.words cimport order_stores, word_of

cdef Py_ssize_t SET_SLOTS, STATUS, TICK, JOURNAL, FINGERPRINTS
cdef Py_ssize_t MAX_CACHED_KEYS, MAX_CACHED_KEY_LENGTH
cdef long long READY, WRITING, LOW_HALF

@cython.final
cdef class HashTable:
    cdef dict _fingerprints
    cdef object _path, _bytes, _view, _new_hasher
    cdef long long[::1] _words
    cdef Py_ssize_t _sets, _state_length, _last_uses, _states
    cdef readonly Py_ssize_t slots
    cdef readonly bytes secret
    cdef readonly tuple never_seen

    cpdef bytes fingerprint(self, str key)

    @cython.locals(word=cython.longlong)
    cpdef Py_ssize_t find(self, bytes fingerprint) except -2

    cpdef tuple state_in(self, Py_ssize_t slot)
    cpdef write(self, Py_ssize_t slot, bytes fingerprint, tuple state)

    cpdef Py_ssize_t make_room(self, bytes fingerprint, Ranking ranking, long long now_ms) except -2
    cpdef replace_with(self, HashTable successor)
    cdef _apply_journal(self)
    cdef _set_status(self, long long status)
    cdef Py_ssize_t _find_in_set(self, long long half, long long word) except -2
    cdef _touch(self, Py_ssize_t slot)

    @cython.locals(word=cython.longlong, first=Py_ssize_t, second=Py_ssize_t, slot=Py_ssize_t)
    cdef Py_ssize_t _free_slot(
        self, bytes fingerprint, Ranking ranking, long long now_ms, list debts
    ) except -2
