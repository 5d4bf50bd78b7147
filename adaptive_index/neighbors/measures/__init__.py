"""The distances between rows: how each encodes a table, and what searches the encoded rows."""
