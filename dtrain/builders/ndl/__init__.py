"""The NDLNetworkBuilder: a network from the Network Description Language."""

from dtrain.builders.initializers import Seeds
from dtrain.builders.ndl.loading import define_macros, description_statements, read_macro_files
from dtrain.builders.ndl.script import Script
from dtrain.config import Setting
from dtrain.errors import DtrainError, Location
from dtrain.network import Group, Network


def build(setting: Setting) -> Network:
    block = setting.block()
    macros = read_macro_files(block)
    statements = description_statements(block)
    define_macros(statements, macros)
    network = Network()
    script = Script(network, macros, Seeds(block.integer("randomSeedOffset", 0)))
    script.run(statements)
    script.validate()
    if not network.groups[Group.FEATURE]:
        raise DtrainError(
            'the network has no feature node; give an input tag="feature", or list it in FeatureNodes',
            Location(statements[-1].location.file) if statements else block.location,
        )
    if path := block.output_path("dumpFileName", None):
        from dtrain.formats.dump import write_dump

        write_dump(network.in_name_order(), path, values=False, metadata=True)
    return network
