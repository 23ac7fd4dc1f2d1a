"""Results for people to read: tables, plots and a page."""
