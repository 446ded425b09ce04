//! The whole `overbrainer` command line, with `--provider nimbus` added.

use overbrainer_nimbus::Nimbus;
use overbrainer_ssh::Ssh;

fn main() -> std::process::ExitCode {
    overbrainer_cli::main(|engine| engine.register("nimbus", Nimbus::from_env(), Ssh))
}
