"""The running processes.

The `supervisor` reads the configuration, binds the sockets, prepares the zones' tables and hands
all that to each worker as a plan. A `worker` serves requests. A reload is the next plan.
Workers take it in place, so no connection notices, and a request ends under its own plan.
"""
