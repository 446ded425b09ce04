# shellcheck shell=sh

# Installs packages with whatever the image has; on failure prints the cause.
ob_install() {
  if command -v apt-get >/dev/null; then
    said=$({ apt-get update -qq; DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends "$@"; } 2>&1) && return
  elif command -v apk >/dev/null; then
    said=$(apk add --no-cache "$@" 2>&1) && return
  elif manager=$(command -v dnf || command -v microdnf || command -v yum); then
    said=$("$manager" install -y "$@" 2>&1) && return
  else
    said="the image has no apt-get, apk, dnf or yum"
  fi
  echo "cannot install $*: $(printf '%s\n' "$said" | tail -n 3)"
  return 1
}
