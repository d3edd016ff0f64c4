- id: hpu-patches-verify
  name: hpu-patches verify
  description: Say what a vLLM release or commit breaks in this plugin, without importing either.
  entry: hpu-patches verify
  language: python
  files: \.(py|yaml|yml|lock|json)$|(^|/)pyproject\.toml$
  # An edit of one file can break another, and the cache keeps a run on the whole plugin quick.
  pass_filenames: false
