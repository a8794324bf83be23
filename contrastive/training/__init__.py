"""The Lightning module, its optimisers and its callbacks."""
