"""The built-in reader and writer plugins."""
