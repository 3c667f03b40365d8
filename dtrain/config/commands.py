"""Where a job names its commands and their training settings. The launcher needs that too, without the engine."""

from dtrain.config.block import Block


def command_names(top: Block) -> list[str]:
    return top.texts("command", ["train"])


def sgd_block(command: Block) -> Block:
    """A block `optimizer` takes the place of `SGD`. Any other value of that name is just a variable."""
    optimizer = command.find("optimizer")
    return optimizer.block() if optimizer and optimizer.is_block else command.block("SGD")
