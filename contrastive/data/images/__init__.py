"""Images: where they come from, how they are decoded and stored, and how they are split."""
