"""The Lightning module, its optimisers, and a callback for each chore of a run."""
