"""Node definitions, by family. Importing a family registers its nodes."""

from dtrain.network.nodes import (
    criteria,
    elementwise,
    leaves,
    products,
    rearranging,
    recurrence,
    reductions,
    sequences,
    vocabulary,
)

__all__ = [
    "criteria",
    "elementwise",
    "leaves",
    "products",
    "rearranging",
    "recurrence",
    "reductions",
    "sequences",
    "vocabulary",
]
