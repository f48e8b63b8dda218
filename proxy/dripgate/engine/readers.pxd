from dripgate.engine.request cimport Request

cdef str _grouped_address(Request request, int ipv6_prefix, int ipv4_prefix)
