"""From a job's settings to the objects of the Python interface."""
