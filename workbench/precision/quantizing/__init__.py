"""`quantize`: measuring scales on real inputs, and choosing the layers to leave out."""
