"""What all accumulators share: all-or-nothing updates, merging and saving."""
