"""Running the person's own Python files as they are on disk, beside what the notebook has imported."""
