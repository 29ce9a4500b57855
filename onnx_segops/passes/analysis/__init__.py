"""Types, shapes, constants, and which tensors are equal. Nothing in this package changes a graph."""
