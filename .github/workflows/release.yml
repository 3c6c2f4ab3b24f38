name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  advisories:
    uses: ./.github/workflows/advisories.yml

  dist:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      matrix:
        include:
          - {architecture: x86_64, target: x86_64-unknown-linux-gnu}
          - {architecture: arm64, target: aarch64-unknown-linux-gnu}
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
      TARGET: ${{ matrix.target }}
      BUNDLE: elbow-${{ github.ref_name }}-linux-${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the workspace's version
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: ./.github/actions/toolchain
      - run: rustup target add "$TARGET"
      - run: scripts/dist --arch "$ARCHITECTURE" --out "$BUNDLE"
      - run: tar --create --gzip --owner 0 --group 0 --file "$BUNDLE.tar.gz" "$BUNDLE"
      - uses: actions/upload-artifact@v5
        with:
          name: ${{ env.BUNDLE }}
          path: ${{ env.BUNDLE }}.tar.gz
          if-no-files-found: error

  publish:
    needs: [ci, advisories, dist]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          pattern: elbow-*
          merge-multiple: true
      - run: sha256sum elbow-*.tar.gz > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes elbow-*.tar.gz SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
