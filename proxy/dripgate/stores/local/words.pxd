cpdef long long word_of(bytes data) except? -1
cpdef void order_stores() noexcept
