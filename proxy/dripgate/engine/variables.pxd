from dripgate.engine.request cimport Request
from dripgate.tokens.claims cimport Claims

cdef Claims _claims(Request request)
