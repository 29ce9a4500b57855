"""Operators that use what no released one does yet. test_signatures.py adds them to a copy of the package."""
