"""Loading modules from each kind of source, and working out from a library's config how to call them."""
