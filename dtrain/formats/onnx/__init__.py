"""ONNX files, made from the primitives of a network, so that a new kind of node needs no code here."""

from dtrain.formats.onnx.model import write_onnx

__all__ = ["write_onnx"]
