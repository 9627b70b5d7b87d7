"""Reading and writing: calibration files, tables and images."""
