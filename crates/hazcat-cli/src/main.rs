//! The `hazcat` command.

fn main() -> std::process::ExitCode {
    hazcat_cli::run(std::env::args_os())
}
