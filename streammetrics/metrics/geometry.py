"""How compact and how far apart clusters of points are."""

__all__: list[str] = []
