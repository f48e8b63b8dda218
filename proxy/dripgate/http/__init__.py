"""HTTP/1.1 on a socket: what the client side and the backend side have in common."""
