"""`make demo`: both stories on real servers, with each claim checked before it is printed."""
