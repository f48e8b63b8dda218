"""The listener for operators. It runs in the supervisor, so client traffic cannot block it."""
