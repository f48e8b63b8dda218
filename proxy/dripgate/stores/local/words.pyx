"""`words.py` documents these functions, and is their uncompiled twin."""

from libc.string cimport memcpy

cdef extern from "<stdatomic.h>":
    enum: memory_order_seq_cst
    void atomic_signal_fence(int order)


cpdef long long word_of(bytes data) except? -1:
    cdef long long word
    if len(data) != sizeof(word):
        raise ValueError("a word has eight bytes")
    memcpy(&word, <const char *>data, sizeof(word))
    return word


cpdef void order_stores() noexcept:
    atomic_signal_fence(memory_order_seq_cst)
