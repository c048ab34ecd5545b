"""Acting: the acting graph and its runtimes, exploration, the collector and evaluation."""
