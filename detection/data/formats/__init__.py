"""One module a format. Each has `read(reading)`, and `recognizes(files)` for the hint when FORMAT is wrong."""
