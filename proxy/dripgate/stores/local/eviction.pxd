import cython

cpdef tuple victim_for_new_key(list candidates)

@cython.locals(place=Py_ssize_t)
cpdef tuple victim_in_resize(list candidates, tuple arrival)

cpdef bint is_ban(tuple candidate) except -1
