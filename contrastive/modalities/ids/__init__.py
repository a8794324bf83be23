"""Lists of ids."""
