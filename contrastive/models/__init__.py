"""What every encoder and tower is made of, and how they are saved, loaded and exported."""
