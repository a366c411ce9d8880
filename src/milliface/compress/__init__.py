"""Making models smaller and faster by rewriting their graphs."""
