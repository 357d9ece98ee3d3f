"""Brings photos to the one profile that Control iD, Hikvision and Intelbras terminals all accept.

Worker processes import this package, so it imports nothing itself.
"""
