"""The running processes.

The `supervisor` reads the configuration, binds the sockets, prepares the zones' tables and hands
all that to each worker as a setup. A `worker` serves requests. A reload is the next setup.
Workers apply it without restarting, so connections stay open, and each request finishes under the
setup that it began with.
"""
