"""Small models that need no download. Each shows one thing that makes real models hard to export."""
