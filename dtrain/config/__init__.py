"""The block language of job files."""
