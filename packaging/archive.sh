#!/bin/sh
# Builds target/dist/ropt-VERSION-ARCH-linux.tar.gz, and prints its path. Arguments go to `cargo build`.
set -eu
cd "$(dirname "$0")/.."
cargo build --release --locked --bins "$@"
target=${CARGO_TARGET_DIR:-target}
ropt=$target/release/ropt
name=ropt-$("$ropt" --version | cut -d ' ' -f 2)-$(uname -m)-linux
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/$name

install -D --strip -t "$root/bin" "$ropt" "$ropt-opt" "$ropt-lsp"
mkdir -p "$root/share/doc/ropt" "$target/dist"
git ls-files -z LICENSE README.md docs examples | xargs -0 cp --parents -t "$root/share/doc/ropt"
complete() {
    "$ropt" completions "$1" > "$stage/script"
    install -D -m 644 "$stage/script" "$root/share/$2"
}
complete bash bash-completion/completions/ropt
complete zsh zsh/site-functions/_ropt
complete fish fish/vendor_completions.d/ropt.fish

# Names, owners and times are fixed, so that the same binaries give the same archive.
tar -czf "$target/dist/$name.tar.gz" -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner \
    --mtime="@$(git log -1 --format=%ct)" "$name"
echo "$target/dist/$name.tar.gz"
