"""Image encoders: a backbone, with the preprocessing that it expects."""
