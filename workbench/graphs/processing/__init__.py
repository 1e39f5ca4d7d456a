"""What edits have put before and after a model, as data, so that a comparison can do the same to the reference."""
