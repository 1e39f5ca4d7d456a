"""Language models and encoder-decoders of transformers."""
