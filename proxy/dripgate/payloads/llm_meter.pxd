import cython

from dripgate.payloads.llm_scanner cimport AnswerScanner

@cython.final
cdef class UsageMeter:
    cdef AnswerScanner _scanner
    cdef object _inflater, _prompt_tokens
    cdef bint _is_readable, _is_media, _is_success
    cdef long long _left_bytes, _unread_bytes

    cpdef bint feed(self, bytes data) except -1
