"""Comparing the tensors inside two runs, to find where an error begins."""
