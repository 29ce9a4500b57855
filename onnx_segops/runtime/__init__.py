"""Sessions, the backends behind them, and the search for the compiled library."""
