"""The words that NDL and BrainScript share, and what they stand for."""

from dtrain.network import Group

TAGS = {**{group.value: group for group in Group}, "criteria": Group.CRITERION, "eval": Group.EVALUATION}
LAYOUTS = {"cudnn": "cudnn", "CHW": "cudnn", "legacy": "legacy", "HWC": "legacy"}
POOLING_KINDS = {"max": "max", "average": "average"}
# Batch normalisation's least epsilon, when a job asks for cuDNN's engine.
CUDNN_EPSILON = 1e-5
