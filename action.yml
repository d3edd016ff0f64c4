name: Follow vLLM's main
description: >-
  Check a vLLM plugin against the newest commit of vLLM, and open the pull request that moves its
  pin there, with the upstream pull requests that break it and the repairs that are mechanical.

inputs:
  pin-file:
    description: The file that holds the full id of the vLLM commit that the plugin works on.
    default: pyproject.toml
  working-directory:
    description: The plugin's project, from which the other paths start.
    default: .
  vllm-branch:
    description: The branch of vLLM to follow.
    default: main
  vllm-repo:
    description: vLLM's repository, as a URL or a folder.
    default: https://github.com/vllm-project/vllm
  overlay:
    description: An overlay to add the repairs to. Without one, they are made in the source.
    default: ""
  arguments:
    description: More arguments for `hpu-patches verify`, separated by spaces.
    default: --tests
  token:
    description: The token with which the pull request is opened.
    default: ${{ github.token }}

outputs:
  commit:
    description: The newest commit of vLLM's branch.
    value: ${{ steps.upgrade.outputs.commit }}
  broken:
    description: Whether `verify` failed on that commit before the repairs, as `true` or `false`.
    value: ${{ steps.upgrade.outputs.broken }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        # The newest that hpu-patches supports, so that it can parse whatever vLLM writes.
        python-version: "3.13"
        update-environment: false
    - name: Install hpu-patches
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/hpu-patches"
        "$RUNNER_TEMP/hpu-patches/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - uses: actions/cache@v4
      with:
        path: ~/.cache/hpu-patches
        key: hpu-patches-${{ github.run_id }}
        restore-keys: hpu-patches-
    - id: upgrade
      name: Verify, and open the pull request
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PIN_FILE: ${{ inputs.pin-file }}
        VLLM_BRANCH: ${{ inputs.vllm-branch }}
        VLLM_REPO: ${{ inputs.vllm-repo }}
        OVERLAY: ${{ inputs.overlay }}
        ARGUMENTS: ${{ inputs.arguments }}
        GH_TOKEN: ${{ inputs.token }}
      run: PATH="$RUNNER_TEMP/hpu-patches/bin:$PATH" "$GITHUB_ACTION_PATH/.github/upgrade.sh"
