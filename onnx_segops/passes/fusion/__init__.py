"""Compiles the edge part of a graph network to GroupEdges and MessagePassing nodes.

``edge_axis`` gives each edge a row. ``region`` chooses the nodes. ``translation`` reads each as ``terms``,
which ``algebra`` makes cheaper as they are built. ``scheduling`` divides the terms into programs, and
``writing`` makes nodes of those. ``masks`` shortens what picks edges outside them. ``driver`` joins
the steps.
"""
