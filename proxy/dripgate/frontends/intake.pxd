from dripgate.engine.request cimport Request
from dripgate.frontends.client cimport ClientConnection
from dripgate.http.heads cimport RequestHead

cdef Py_ssize_t MAX_CONNECTION_OPTIONS

cpdef Request read_request(ClientConnection client, RequestHead head, proxies, odd_names)
