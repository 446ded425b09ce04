# shellcheck shell=sh

# ob_remove PATH...: follows no link, and fails rather than enter what the job has mounted there.
ob_remove() (
  status=0
  for path; do
    if [ -h "$path" ] || ! real=$(cd "$path" 2>/dev/null && pwd -P); then real=$path; fi
    mounts=$(printf '\n%b\n.' "$(cut -d ' ' -f 5 /proc/self/mountinfo 2>/dev/null | sed 's/\\/\\0/g; s|$|/|')")
    case $mounts in
      *"
$real/
"*) echo "something is mounted on $real" >&2 && false ;;
      *"
$real/"*) ob_remove "$real"/* "$real"/.[!.]* "$real"/..?* && rmdir "$real" ;;
      # A job can leave folders that are read-only. chmod would follow a link that it is given.
      *) rm -rf "$path" 2>/dev/null || { [ -h "$path" ] || chmod -R u+rwx "$path"; rm -rf "$path"; } ;;
    esac || status=1
  done
  exit $status
)
