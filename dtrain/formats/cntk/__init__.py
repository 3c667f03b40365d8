"""The binary model files of CNTK 1.x, and of CNTK 2.0 to 2.2 when it ran job files."""
