"""Primitives, sequence layouts, and the Program that a backend runs."""
