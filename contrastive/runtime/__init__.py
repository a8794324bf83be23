"""The machine that a run is on: processes, devices, precision, signals, files and the terminal."""
