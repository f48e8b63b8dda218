"""The backends: which server gets a request, and the connections to each."""
