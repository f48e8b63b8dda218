import cython

from dripgate.offline.simulate.entry cimport Entry
from dripgate.offline.simulate.lines cimport LineParser

cdef class Log:
    cdef readonly str name
    cdef readonly long long readable, unreadable, messages
    cdef readonly list bad_lines
    cdef object _stream, _unwrapper, _wrapper

    @cython.locals(entry=Entry)
    cdef Entry _entry_of(self, LineParser parser, long long number, str line)

@cython.locals(start=Py_ssize_t, end=Py_ssize_t)
cdef list _split_lines(str text)
