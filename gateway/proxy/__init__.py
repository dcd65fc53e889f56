"""Forwards requests and appends one record for each to the spool."""
