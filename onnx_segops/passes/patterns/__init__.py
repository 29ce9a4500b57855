"""What a group of nodes computes, however an exporter spells it. Nothing in this package changes a graph."""
