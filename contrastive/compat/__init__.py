"""What keeps the programs, settings and files of earlier releases working."""
