"""One interface, named arrays in and out, with a file for each runtime."""
