"""The words and constants for image nodes that NDL and BrainScript share."""

LAYOUTS = {"cudnn": "cudnn", "CHW": "cudnn", "legacy": "legacy", "HWC": "legacy"}
POOLING_KINDS = {"max": "max", "average": "average"}
# Batch normalisation's least epsilon, when a job asks for cuDNN's engine.
CUDNN_EPSILON = 1e-5
