"""`matfuse bench`: the cases, the libraries that run them, and the race between those."""
