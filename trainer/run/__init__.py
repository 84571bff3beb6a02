"""What every run keeps, whether it trains a model or scores one: episodes, settings and figures."""
