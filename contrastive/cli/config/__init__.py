"""What talks to Hydra: from the words of a command to its jobs."""
