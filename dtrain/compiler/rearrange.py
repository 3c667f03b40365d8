"""The changes to a network's primitives that are made before differentiating, and so serve its gradients too."""

from collections.abc import Sequence

from dtrain.compiler.merge import merge_products
from dtrain.compiler.transposes import cancel_transposes
from dtrain.program.value import Value


def rearrange(roots: Sequence[Value]) -> None:
    cancel_transposes(roots)
    merge_products(roots)
