"""One module per command. They are found by listing this package."""
