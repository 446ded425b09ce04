# shellcheck shell=sh disable=SC2154
# The agent's verbs for moving files. Names arrive as `printf %b` escapes, or one a line where they
# are known to be plain. Places in a file are given in blocks.

BLOCK=131072

# Prints which of the image's tools to use, as shell assignments.
find_tools() {
  for tool in tar dd find xargs tee tail mkfifo stat; do
    command -v $tool >/dev/null || fail "the image lacks $tool"
  done
  # OpenSSL is several times faster than some builds of sha256sum.
  for tool in "openssl dgst -sha256 -r" sha256sum "shasum -a 256" ""; do
    [ -n "$tool" ] || fail "the image lacks sha256sum"
    case $($tool </dev/null 2>/dev/null) in e3b0c44298fc1c14*) break ;; esac
  done
  echo "sha256='$tool'"
  codec=none
  for tool in gzip zstd; do command -v $tool >/dev/null && codec=$tool; done
  echo "codec=$codec"
  if [ "$(id -u)" = 0 ]; then echo is_root=1; fi
  if stat -c %s / >/dev/null 2>&1; then
    echo "stat_flag=-c stat_time=%.9Z stat_entry='S %f %s %Y %.9Z %n//'"
  else
    echo "stat_flag=-f stat_time=%Fc stat_entry='S %Xp %z %m %Fc %N//'"
  fi
}

ob_changed_at() {
  stat "$stat_flag" "$stat_time" "$1"
}

encode() {
  case $1 in zstd) zstd -1 -q -c --single-thread --no-check ;; gzip) gzip -1 -c ;; *) cat ;; esac
}

decode() {
  case $1 in zstd) zstd -d -q -c ;; gzip) gzip -d -c ;; *) cat ;; esac
}

# Sets `file` to the path that an escaped name stands for.
locate() {
  case $1 in
    *\\*) file=$(printf '%b/' "$1") && file=$project/${file%/} ;;
    *) file=$project/$1 ;;
  esac
}

# slice FIRST COUNT, of `file`.
slice() {
  dd if="$file" bs=$BLOCK skip="$1" count="$2" 2>/dev/null
}

# Prints the SHA-256 of stdin.
digest() {
  sum=$($sha256)
  echo "${sum%% *}"
}

# Runs a command on the files named in `names`.
on_names() {
  printf '%s\n' "$names" | tr '\n' '\0' | xargs -0 "$@"
}

# The names of the parts of earlier uploads that the volume holds. Unused ones go after 30 days.
verb_cached() {
  mkdir -p "$OB_CACHE" && find "$OB_CACHE" -type f -mtime +30 -exec rm -f {} +
  ls "$OB_CACHE"
}

# unpack CODEC DIGEST send|keep|reuse: extracts a tar archive, once it is seen to be the right one.
# Prints the digest of what it found.
verb_unpack() {
  mkdir -p "$project" && cd "$project" || exit
  archive=$records/pack.$$
  trap 'rm -f "$records/pack.$$"' EXIT
  if [ "$3" = reuse ]; then archive=$OB_CACHE/$2 && touch "$archive"; else cat >"$archive" || exit; fi
  found=$(digest <"$archive")
  if [ "$found" = "$2" ]; then
    # Never as the original owner. Some network disks refuse modes and times as well.
    decode "$1" <"$archive" | tar -xpof - 2>/dev/null ||
      decode "$1" <"$archive" | tar -xmof - --no-same-permissions || exit
    [ "$3" != keep ] || mv -f "$archive" "$OB_CACHE/$2"
  fi
  echo "$found"
}

# put NAME FIRST COUNT CODEC DIGEST send|keep|reuse: writes a piece of a file, and prints the
# digest of what is there afterwards.
verb_put() {
  locate "$1"
  [ -d "${file%/*}" ] || mkdir -p "${file%/*}" || exit
  [ -w "$file" ] || [ ! -e "$file" ] || chmod u+w "$file"
  if [ "$6" = reuse ]; then touch "$OB_CACHE/$5" && exec <"$OB_CACHE/$5"; fi
  if [ "$4" = none ]; then write_at "$2"; else decode "$4" | write_at "$2"; fi || exit
  found=$(slice "$2" "$3" | digest)
  if [ "$6" = keep ] && [ "$found" = "$5" ]; then
    # The cache is a saving, and a volume without room for it must not fail the upload.
    { slice "$2" "$3" >"$records/piece.$$" && mv -f "$records/piece.$$" "$OB_CACHE/$5"; } || rm -f "$records/piece.$$"
  fi
  echo "$found"
}

write_at() {
  said=$(dd of="$file" bs=$BLOCK seek="$1" conv=notrunc 2>&1) || fail "$(echo "$said" | head -n 1)"
}

# Reads lines of "SIZE MODE MTIME NAME", and finishes those files.
verb_seal() {
  mkdir -p "$project" || exit
  while read -r size mode mtime name; do
    locate "$name"
    [ "$(($(wc -c <"$file")))" -eq "$size" ] || dd if=/dev/null of="$file" bs=1 seek="$size" 2>/dev/null || exit
    TZ=UTC0 touch -t "$mtime" "$file" 2>/dev/null
    chmod "$mode" "$file" 2>/dev/null
  done
  return 0
}

# Without root, a file that a finished job made unreadable could never be collected.
open_up() {
  [ -n "$is_root" ] || [ ! -e "$records/exit" ] ||
    find . \( -type d ! -perm -500 -o -type f ! -perm -400 \) -exec chmod u+rX {} \;
}

# list CODEC [FOLDER...]: prints the project's entries, without looking into folders of those
# names. Two slashes end a path, since no path holds them.
verb_list() {
  coding=$1
  shift
  for name; do
    set -- "$@" -o -name "$name"
    shift
  done
  {
    touch "$OB_SCRATCH/clock"
    echo "N $(ob_changed_at "$OB_SCRATCH/clock")"
    # If it is not known when `run` began, anything may be its work.
    ob_read "$records/stamp" || line=0
    [ "$line" = - ] || echo "R $line"
    # Busybox never runs an `-exec +` that stands in parentheses.
    # shellcheck disable=SC2016
    cd "$project" && open_up && find . -mindepth 1 -exec stat "$stat_flag" "$stat_entry" {} + \
      -type l -exec sh -c 'for f; do printf "L %s//" "$f"; readlink -n "$f"; printf "\0"; done' sh {} + \
      -o -type d \( -name '' "$@" \) -prune
    echo "E $?"
  } | encode "$coding"
}

# get NAME FIRST COUNT CODEC: prints a piece of a file, and then its digest.
verb_get() {
  locate "$1"
  if [ "$4" = none ]; then
    slice "$2" "$3"
    slice "$2" "$3" | digest
  else
    verb_get "$1" "$2" "$3" none | encode "$4"
  fi
}

# Reads lines of "FIRST COUNT NAME", and prints the digest of each piece.
verb_sum_pieces() {
  while read -r first count name; do
    locate "$name"
    slice "$first" "$count" | digest
  done
}

# Reads names, and prints the digest of each file.
verb_sum_files() {
  cd "$project" || exit
  names=$(cat)
  # shellcheck disable=SC2086
  on_names $sha256 | cut -c 1-64
}

# get_files CODEC: reads names, and prints the files one after the other, and then one digest
# of them all. Opening each file a second time would cost more than all the rest.
verb_get_files() {
  cd "$project" || exit
  names=$(cat)
  { sum=$(on_names cat | tee /dev/fd/3 | digest) && echo "$sum"; } 3>&1 | encode "$1"
}
