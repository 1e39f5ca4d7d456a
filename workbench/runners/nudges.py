"""What the nudged runners of PyTorch and ONNX Runtime leave as it is."""

# Counts, masks and halves are exact in every runtime, and a nudge would make a floor of them look unstable.
STEPS_PER_UNIT = 16
LARGEST_EXACT = 2**14
# Drawing numbers for larger weights would take longer than the run, and nudging what they multiply does as much.
MOST_WEIGHT_ELEMENTS = 2**16
