"""Reads, walks, inlines, checks and builds graphs."""
