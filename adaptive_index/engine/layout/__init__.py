"""The prepared form of the rows: its format, how it is built, and what its bounds must allow for."""
