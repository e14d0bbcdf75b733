"""Reads and writes datasets: one module a format, and `table.FORMATS` to list them."""
