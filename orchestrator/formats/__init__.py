"""Users' text and structure files."""
