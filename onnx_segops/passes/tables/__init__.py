"""Passes over a model's embedding tables as a whole: one node for their bags, and smaller rows."""
