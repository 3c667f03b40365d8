"""Communicators, and the strategies that train over them."""
