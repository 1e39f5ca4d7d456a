"""Parts that are found by recording a call: those of diffusers, and of the person's own code."""
