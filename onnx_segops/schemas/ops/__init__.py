"""One module per operator, each with a ``SIGNATURE``. They are found by listing this package."""
