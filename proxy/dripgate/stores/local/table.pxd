import cython

from dripgate.limits.rule cimport Ranking
from dripgate.stores.local.eviction cimport is_ban, victim_for_new_key, victim_in_resize
from dripgate.stores.fingerprints cimport Fingerprints
from dripgate.stores.local.words cimport order_stores, word_of

cdef Py_ssize_t SET_SLOTS, STATUS, TICK, COPIED, JOURNAL, FINGERPRINTS
cdef long long READY, WRITING, LOW_HALF, TICK_BITS, TICK_MASK

@cython.final
cdef class HashTable:
    cdef Fingerprints _fingerprints
    cdef object _path, _bytes, _view
    cdef long long[::1] _words
    cdef Py_ssize_t _sets, _state_length, _last_uses, _states
    cdef HashTable _successor
    cdef long long _successors_resize
    cdef public Ranking ranking
    cdef readonly Py_ssize_t slots
    cdef readonly bytes secret
    cdef readonly tuple never_seen

    cpdef bytes fingerprint(self, str key)

    cpdef Py_ssize_t find(self, bytes fingerprint) except -2

    cpdef tuple state_in(self, Py_ssize_t slot)

    @cython.locals(mark=int)
    cpdef int mark_in(self, Py_ssize_t slot) except -1

    cpdef mark(self, Py_ssize_t slot, long long plan_mark)
    cpdef write(self, Py_ssize_t slot, bytes fingerprint, tuple state)

    @cython.locals(start=Py_ssize_t, at=Py_ssize_t)
    cpdef tuple head_in(self, Py_ssize_t slot, Py_ssize_t length)

    @cython.locals(start=Py_ssize_t, at=Py_ssize_t)
    cpdef write_head(self, Py_ssize_t slot, tuple head)

    cpdef Py_ssize_t make_room(self, bytes fingerprint, Ranking ranking, long long now_ms) except -2

    @cython.locals(slot=Py_ssize_t)
    cpdef list held_entries(self)

    @cython.locals(first=Py_ssize_t, end=Py_ssize_t, slot=Py_ssize_t)
    cpdef Py_ssize_t copy_to_successor(self, Py_ssize_t count) except -1

    cdef _write(self, Py_ssize_t slot, long long word, tuple state)
    cdef _apply_journal(self)
    cdef HashTable _open_successor(self)
    cdef _copy(self, Py_ssize_t slot)

    @cython.locals(slot=Py_ssize_t)
    cdef bint _adopt(
        self, long long word, tuple state, long long last_use, Ranking ranking, long long now_ms
    ) except -1

    cdef Py_ssize_t _slot_of(self, long long word) except -2
    cdef _set_status(self, long long status)
    cdef Py_ssize_t _find_in_set(self, long long half, long long word) except -2
    cdef _touch(self, Py_ssize_t slot)

    cdef tuple _last_use_of(self, Py_ssize_t slot)

    @cython.locals(first=Py_ssize_t, second=Py_ssize_t, slot=Py_ssize_t)
    cdef Py_ssize_t _free_slot(
        self, long long word, Ranking ranking, long long now_ms, list debts
    ) except -2
