"""Files that hold networks and their values: dtrain's and CNTK's models, DBN files, dumps and drawings."""

from dtrain.formats.model import load_model, save_model

__all__ = ["load_model", "save_model"]
