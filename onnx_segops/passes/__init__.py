"""Graph-to-graph transformations. None changes the model that it is given."""
