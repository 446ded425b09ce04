# shellcheck shell=sh disable=SC2154,SC1091
# The functions of the pod $ob_name, whose folder is $ob_root. The work is that of host.sh.

pod_prepare() { :; }

# The age is rounded down, as the client will tell a better one. It needs no clock but this host's.
pod_inspect() {
  read -r born <"$ob_root/born" || return
  age=$(($(date +%s) - born - 1))
  echo "$((age > 0 ? age * 1000 : 0)) -"
}

pod_park() (. "$ob_root/host.sh" && leave park "$ob_name")

pod_delete() (. "$ob_root/host.sh" && leave delete "$ob_name")
