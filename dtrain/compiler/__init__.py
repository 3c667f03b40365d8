"""From a graph of primitives to a Program: differentiate, find loops, fuse, plan memory."""
