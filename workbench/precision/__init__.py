"""Choosing which nodes stay in fp32."""
