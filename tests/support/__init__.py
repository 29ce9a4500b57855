"""What the tests share: the case corpus, and the ways to run a case."""
