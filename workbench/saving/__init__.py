"""Writing files: what may be replaced, and how several files are replaced as one."""
