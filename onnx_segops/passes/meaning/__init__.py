"""What a graph computes, however it is spelt. Nothing in this package changes a graph."""
