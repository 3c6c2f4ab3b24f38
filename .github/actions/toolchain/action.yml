name: Toolchain
description: Rust, Python, Node.js and micromamba. scripts/tools installs the rest.
runs:
  using: composite
  steps:
    - name: Install the workspace's rust-version
      shell: bash
      run: |
        version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
        rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
        rustup default "$version"
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - uses: actions/setup-node@v6
      with:
        node-version: "22"
    - uses: mamba-org/setup-micromamba@v2
      with:
        init-shell: none
