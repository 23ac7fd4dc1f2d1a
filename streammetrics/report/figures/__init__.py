"""Each kind of plot, drawn on matplotlib's axes from accumulated statistics."""
