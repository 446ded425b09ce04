//! The script by which the pods of a run reach each other.

use secrecy::{ExposeSecret, SecretString};

use crate::keys::Keys;

/// The functions that [`Transport::mesh`](overbrainer_core::Transport::mesh) describes. `install`
/// is the shell command that is run for a package which a pod lacks, with its name in `$1`.
pub(crate) fn script(keys: &Keys, install: &str) -> SecretString {
    let Keys { client_private, client_public, host_private, host_line, .. } = keys;
    // Keys are base64, and so need no escapes.
    format!(
        "mesh_install() {{ {install}; }}\nmesh_keys() {{\n\
         printf '%s\\n' '{}' >client && echo '{client_public}' >client.pub &&\n\
         printf -- '-----%s OPENSSH PRIVATE KEY-----\\n%s\\n' BEGIN '{host_private}' END '' >host &&\n\
         echo 'overbrainer {host_line}' >known\n}}\n{}",
        client_private.expose_secret().trim(),
        include_str!("mesh.sh"),
    )
    .into()
}
