//! The `kubegraft` command.

fn main() -> std::process::ExitCode {
    kubegraft::cli::main()
}
