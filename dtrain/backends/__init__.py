"""What runs a Program's kernels."""
