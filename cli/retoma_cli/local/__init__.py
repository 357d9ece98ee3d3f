"""Private copies of the servers and services, for `retoma dev` and the tests."""
