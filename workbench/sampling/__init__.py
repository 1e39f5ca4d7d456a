"""Making and choosing the inputs that models are run on."""
