"""The built-in orderings and backends. Each module is a plugin like any other, and only the registry imports it."""
