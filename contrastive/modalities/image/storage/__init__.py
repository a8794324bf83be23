"""Where decoded images are kept: in memory, on disk, or nowhere."""
