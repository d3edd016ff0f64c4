"""Turn a plugin's imperative patches and registrations into a manifest, without running it.

`startup` works out when each line runs, from the plugin's entry points. `draft` makes an entry of
each line that one can stand for, and says why the others stay. `render` writes the manifest, and
`edits` the source without those lines.
"""
