"""Find a plugin's imperative patches and registrations, without running it.

`analysis.mutations` finds them, `draft` turns them into entries, and `render` writes those as YAML.
"""
