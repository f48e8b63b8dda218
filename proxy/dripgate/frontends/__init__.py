"""What clients talk to: listeners, their connections, and the phases of a request."""
