"""Decides requests. It knows no wire format, no socket and no YAML.

`Limiter.check` takes a `Request` and returns a `Ticket`, which the caller settles when the request
ends. The limiter is built from a `Policy`: the routes, zones and maps, as plain frozen objects.
"""
