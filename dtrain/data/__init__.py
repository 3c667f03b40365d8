"""The reader and writer contracts, and what plugins build on."""
