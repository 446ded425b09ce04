name: Release

on:
  push:
    tags: ["v[0-9]*"]
  # Builds and tries the binaries, and releases nothing.
  workflow_dispatch:

permissions:
  contents: read

env:
  # So that the binaries run where these libraries are missing or of another version.
  OPENSSL_STATIC: "1"
  LIBZ_SYS_STATIC: "1"

jobs:
  build:
    strategy:
      matrix:
        # The oldest runners, since a binary needs a system at least as new as its builder's.
        include:
          - { runner: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Install Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal
          rustup default "$version"

      - name: Install OpenSSL
        run: |
          if [ "$RUNNER_OS" = macOS ]; then
            brew install openssl@3
            echo "OPENSSL_DIR=$(brew --prefix openssl@3)" >>"$GITHUB_ENV"
          else
            sudo apt-get update
            sudo apt-get install -y libssl-dev pkg-config
            # Found through pkg-config, a library in /usr would be linked dynamically regardless.
            echo "OPENSSL_LIB_DIR=$(pkg-config --variable=libdir openssl)" >>"$GITHUB_ENV"
            echo "OPENSSL_INCLUDE_DIR=/usr/include" >>"$GITHUB_ENV"
          fi

      - name: Build
        run: |
          cargo build --release --locked --package overbrainer-cli --target "$TARGET"
          mkdir overbrainer
          cp "target/$TARGET/release/overbrainer" README.md LICENSE-* docs/job.schema.json overbrainer

      - name: Check that it needs only the system's libraries
        run: |
          if [ "$RUNNER_OS" = macOS ]; then otool -L overbrainer/overbrainer; else ldd overbrainer/overbrainer; fi >libraries
          if grep -E 'libssl|libcrypto|libssh2|libz|sqlite|/opt/|/usr/local/' libraries; then exit 1; fi

      - name: Check that the tag is its version
        if: github.ref_type == 'tag'
        run: test "$(overbrainer/overbrainer --version)" = "overbrainer ${GITHUB_REF_NAME#v}"

      - name: Run a job
        run: |
          overbrainer/overbrainer run examples/moons --provider local --out results
          test -s results/model.json

      - name: Pack
        run: tar -czf "overbrainer-$TARGET.tar.gz" overbrainer

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: overbrainer-*.tar.gz
          if-no-files-found: error

  release:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true

      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum -- *.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "$GITHUB_REF_NAME" \
            --notes "See CHANGELOG.md." -- *.tar.gz SHA256SUMS
