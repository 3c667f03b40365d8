"""Text in, Network out."""
