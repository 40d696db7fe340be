"""Try a run's failures again, and cut those that remain down to size."""
