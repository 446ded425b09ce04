//! The `overbrainer` program, with the built-in providers only.

fn main() -> std::process::ExitCode {
    overbrainer_cli::main(|engine| engine)
}
