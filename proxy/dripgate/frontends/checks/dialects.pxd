import cython

from dripgate.engine.address cimport Address
from dripgate.engine.request cimport Request
from dripgate.http.heads cimport RequestHead
from dripgate.http.native cimport FieldFilter, field_values, sole_values
from dripgate.http.pages cimport Page

cdef frozenset USUAL_METHODS
cdef tuple FORWARDED_NAMES, NGINX_NAMES
cdef dict SCHEMES, _addresses
cdef FieldFilter _WITHOUT_ODD_NAMES
cdef Py_ssize_t MAX_ADDRESS_LENGTH, MAX_CACHED_ADDRESSES, MAX_CACHED_PAGES

@cython.final
cdef class OriginalHeaders:
    cdef RequestHead _head
    cdef str _authority

cdef class Dialect:
    cdef object _proxies
    cdef dict _refusals
    cdef readonly bint names_repeats

    cpdef Request read(self, RequestHead head)
    cdef Page refusal(self, Page page)
    cdef Page _convert(self, Page page)
    cdef Address _forwarded_for(self, bytes fields)

    @cython.locals(request=Request)
    cdef Request _request(
        self, RequestHead head, Address address, str method, str scheme, str authority, str target
    )

cdef class NginxDialect(Dialect):
    @cython.locals(url=str, scheme=str, separator=str, rest=str, authority=str, path=str)
    cpdef Request read(self, RequestHead head)

    cdef Page _convert(self, Page page)

cdef class EnvoyDialect(Dialect):
    cpdef Request read(self, RequestHead head)
    cdef Page _convert(self, Page page)

cdef list _one_of_each(bytes fields, tuple names)
cdef Address _address_in(str text, str header)
