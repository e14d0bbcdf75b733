"""A run's folder, and the state that it resumes from."""
