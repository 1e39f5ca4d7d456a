"""Where modules come from, and what each library tells about how to call them."""
