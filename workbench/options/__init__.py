"""The options of `load`, `export` and `build`, each defined once. Nothing here imports a heavy package."""
