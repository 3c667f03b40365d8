"""The named graph, and the definitions of its nodes."""
