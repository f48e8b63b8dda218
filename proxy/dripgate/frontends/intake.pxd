from dripgate.engine.request cimport Request
from dripgate.frontends.client cimport ClientConnection
from dripgate.http.heads cimport RequestHead

cpdef Request read_request(ClientConnection client, RequestHead head, proxies)
