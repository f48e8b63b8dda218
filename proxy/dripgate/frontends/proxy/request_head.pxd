from dripgate.engine.request cimport Request
from dripgate.frontends.client cimport ClientConnection
from dripgate.frontends.request_ids cimport RequestIds
from dripgate.http.heads cimport RequestHead
from dripgate.http.native cimport FieldFilter, field_value, render

cdef class HeadWriter:
    cdef FieldFilter _trusted_filter, _untrusted_filter
    cdef str _default_authority
    cdef RequestIds _ids
    cdef tuple _upgrades

    cdef bytes write(self, ClientConnection client, RequestHead head, Request request, bytes body)
