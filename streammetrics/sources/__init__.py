"""Log files, data frames and engines, as batches or partial states."""
