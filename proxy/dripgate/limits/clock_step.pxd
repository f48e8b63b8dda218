cdef long long MAX_AHEAD_MS

cpdef bint is_ahead(long long stored_ms, long long now_ms) noexcept
