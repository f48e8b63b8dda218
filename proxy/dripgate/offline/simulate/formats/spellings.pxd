import cython

@cython.locals(names=dict, values=dict)
cpdef record_in(tuple forms, dict fields)
