"""One module for each format. Its `read_sessions` takes a `LogFile` or a `Database` and yields sessions."""
