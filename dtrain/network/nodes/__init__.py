"""Node definitions, by family."""
