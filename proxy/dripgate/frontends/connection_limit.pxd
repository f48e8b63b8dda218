# Compiled as it is, with no types of its own.
