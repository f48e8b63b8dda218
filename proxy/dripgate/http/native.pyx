"""`native.h` for Python. `native.py` documents these functions, and is their uncompiled twin."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_DecodeUTF8
from libc.stdint cimport uint64_t
from libc.stdlib cimport free

cdef extern from "Python.h":
    bint PyUnicode_IS_ASCII(object text)

cdef extern from "native.h":
    ctypedef struct span:
        const char *at
        size_t size
    ctypedef struct plain_head:
        span method, target, status_line, fields
        int status, minor_version
        size_t size
    ctypedef struct buffer:
        char *at
        size_t size, capacity
        bint failed
    bint read_plain_request_head(span input, plain_head *head)
    bint read_plain_response_head(span input, plain_head *head)
    bint next_line(span *fields, span *line)
    bint value_in(span line, span lower_name, span *value)
    bint next_value(span *fields, span lower_name, span *value)
    void append(buffer *out, span text)
    void append_number(buffer *out, uint64_t number)
    void append_fields_except(buffer *out, span fields, span *names, size_t count, bint drops_odd)

cdef enum:
    MAX_KEPT_CAPACITY = 0x100000

# One for all callers: nothing releases the GIL between its first use and `take_output`.
cdef buffer output


cpdef tuple read_plain_request(bytes data, Py_ssize_t start):
    cdef plain_head head
    if not 0 <= start <= len(data):
        raise IndexError(start)
    if not read_plain_request_head(span(PyBytes_AS_STRING(data) + start, len(data) - start), &head):
        return None
    return (
        text_of(head.method),
        text_of(head.target),
        head.minor_version == 1,
        bytes_of(head.fields),
        start + <Py_ssize_t>head.size,
    )


cpdef tuple read_plain_response(bytes data):
    cdef plain_head head
    if not read_plain_response_head(span_of(data), &head):
        return None
    return head.status, bytes_of(head.status_line), bytes_of(head.fields), head.size


cpdef list field_values(bytes fields, str name):
    cdef span rest = span_of(fields), wanted = span_of_text(name), value
    values = []
    while next_value(&rest, wanted, &value):
        values.append(text_of(value))
    return values


cpdef str field_value(bytes fields, str name):
    cdef span rest = span_of(fields), wanted = span_of_text(name), value
    if not next_value(&rest, wanted, &value):
        return None
    first = text_of(value)
    return ", ".join(field_values(fields, name)) if next_value(&rest, wanted, &value) else first


cpdef list sole_values(bytes fields, tuple lower_names):
    cdef span rest = span_of(fields), line, value
    cdef Py_ssize_t at, found = 0
    cdef list values = [None] * len(lower_names)
    while next_line(&rest, &line):
        for at in range(len(lower_names)):
            if value_in(line, span_of(<bytes?>lower_names[at]), &value):
                if values[at] is not None:
                    return None
                values[at] = text_of(value)
                found += 1
                break
    return values if found == len(lower_names) else None


cdef class FieldFilter:
    def __cinit__(self, names, bint drops_odd_names=False):
        self._names = [name.encode("utf-8", "surrogateescape") for name in names]
        self._drops_odd_names = drops_odd_names
        self._spans = PyMem_Malloc(len(self._names) * sizeof(span))
        if self._spans is NULL:
            raise MemoryError
        for at in range(len(self._names)):
            (<span *>self._spans)[at] = span_of(self._names[at])

    def __dealloc__(self):
        PyMem_Free(self._spans)

    cpdef bytes apply(self, bytes fields):
        output.size = 0
        append_fields_except(
            &output, span_of(fields), <span *>self._spans, len(self._names), self._drops_odd_names
        )
        return take_output()


cpdef bytes render(tuple parts):
    output.size = 0
    for part in parts:
        if type(part) is bytes:
            append(&output, span_of(<bytes>part))
        elif not isinstance(part, str):
            append_number(&output, part)
        elif PyUnicode_IS_ASCII(part):
            append(&output, span_of_text(<str>part))
        else:
            encoded = (<str>part).encode("utf-8", "surrogateescape")
            append(&output, span_of(encoded))
    return take_output()


cdef bytes take_output():
    failed = output.failed
    data = None if failed else PyBytes_FromStringAndSize(output.at, output.size)
    if failed or output.capacity > MAX_KEPT_CAPACITY:
        free(output.at)
        output.at, output.size, output.capacity, output.failed = NULL, 0, 0, False
    if failed:
        raise MemoryError
    return data


cdef inline span span_of(bytes data) except *:
    cdef size_t size = len(data)
    return span(PyBytes_AS_STRING(data), size)


cdef inline span span_of_text(str text) except *:
    cdef Py_ssize_t size
    cdef const char *at = PyUnicode_AsUTF8AndSize(text, &size)
    return span(at, size)


cdef inline bytes bytes_of(span text):
    return PyBytes_FromStringAndSize(text.at, text.size)


cdef inline str text_of(span text):
    return PyUnicode_DecodeUTF8(text.at, text.size, "surrogateescape")
