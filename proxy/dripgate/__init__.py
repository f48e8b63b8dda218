"""A rate-limiting reverse proxy.

docs/architecture.md maps these packages. They are internal: the public interface is the commands,
the YAML, the admin routes, the metric names and the log fields.
"""
