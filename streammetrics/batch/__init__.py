"""Users' arrays as checked, read-only columns with roles."""
