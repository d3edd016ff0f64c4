# Says each day what the newest vLLM release breaks. It needs no card, no vLLM and no torch.
#
# To follow vLLM's main instead, use the Action that docs/ci.md describes.
#
# To watch another plugin, copy this file and change the two variables under `env`:
#   INSTALL  a pip requirement for hpu-patches, such as git+URL for its repository
#   CHECK    `--manifest path/to/patches.yaml` if the plugin has a manifest, and otherwise
#            `--source path/to/package --since RELEASE`, with the last release that it supports
name: Watch upstream

on:
  schedule:
    - cron: "41 5 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  INSTALL: "."
  CHECK: "--manifest patches.yaml"

jobs:
  verify:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          # The newest that hpu-patches supports, so that it can parse whatever vLLM writes.
          python-version: "3.13"
      - name: Install hpu-patches
        run: python -m pip install "$INSTALL"
      - name: Verify against the newest vLLM
        # Errors fail the job, and warnings are annotations. Add --strict to fail on both.
        run: |
          read -ra check <<< "$CHECK"
          hpu-patches verify --vllm latest --format github "${check[@]}"
