"""The rules of a process, and the running of one attempt: what the processor and `retoma.testing` share."""
