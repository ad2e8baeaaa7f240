"""What a state and its recent rows say: posteriors, tests, forecast quality and comparisons."""
