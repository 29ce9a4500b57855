"""What runs a session's ``ai.segops`` nodes: cpu, cuda or python."""
