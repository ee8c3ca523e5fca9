"""What pip needs to build avoid_ext. None of it is installed."""
