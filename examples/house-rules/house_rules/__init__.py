from pathlib import Path

from hpu_patches import Plugin

plugin = Plugin(Path(__file__).with_name("patches.yaml"), env_prefix="HOUSE_RULES")
register = plugin.register
load_general_plugins = plugin.load_general_plugins
