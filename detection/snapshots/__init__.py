"""Model files, and the index that names the best in a folder."""
