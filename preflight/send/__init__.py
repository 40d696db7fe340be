"""Every request to a model is paced, watched, graded and recorded here."""
