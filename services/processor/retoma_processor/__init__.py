"""Owns `retoma.processes`: runs steps, and keeps the process table."""
