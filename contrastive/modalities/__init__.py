"""The kinds of item. Each has a folder here, and nothing else names one."""
