"""Memory, streams, exchange with other libraries, and the running of plans."""
