import cython

from dripgate.payloads.llm_usage cimport ReportedCounts

cdef Py_ssize_t MAX_KEPT_BYTES
cdef int QUOTE, BACKSLASH, COLON, COMMA, SPACE, LETTER_U
cdef int OPEN_BRACE, CLOSE_BRACE, OPEN_BRACKET, CLOSE_BRACKET
cdef int NAME, OTHER_VALUE, TEXT, DELTA, TOOL_INPUT, FIELD
cdef dict KINDS_ANYWHERE, KINDS_IN_WRAPPER, KINDS_IN_EVENT
cdef tuple WRAPPER_NAMES
cdef bytes DONE

@cython.final
cdef class AnswerScanner:
    cdef readonly ReportedCounts counts
    cdef readonly bint has_ended
    cdef Py_ssize_t _depth, _value_depth, _done_bytes, _kept_from
    cdef int _kind
    cdef bytes _name, _kept
    cdef bint _is_in_string, _is_escaped, _is_in_wrapper
    cdef bint _has_report, _is_last_event
    cdef Py_ssize_t _text_bytes, _delta_bytes, _reported_text_bytes, _text_bytes_at_last_report
    cdef long long _reported_output

    @cython.locals(at=Py_ssize_t, size=Py_ssize_t)
    cpdef feed(self, bytes data)

    cdef Py_ssize_t _all_text_bytes(self) except? -1
    cdef _read_between_events(self, int byte)

    @cython.locals(byte=int)
    cdef _read_in_event(self, bytes data, Py_ssize_t at)

    @cython.locals(at=Py_ssize_t, size=Py_ssize_t, escape_bytes=Py_ssize_t, byte=int, is_escaped=bint)
    cdef Py_ssize_t _read_string(self, bytes data, Py_ssize_t start) except -1

    @cython.locals(kinds=dict)
    cdef _begin_value(self, Py_ssize_t at)

    cdef _end_value(self, bytes data, Py_ssize_t at)

    @cython.locals(kept=bytes)
    cdef bytes _take_kept(self, bytes data, Py_ssize_t end)

    cdef _on_field(self, bytes name, bytes value)
    cdef _end_event(self)
