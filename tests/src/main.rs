//! The `kubegraft` command again. Cargo builds a package's own binaries before its tests, so this
//! one is never stale, however the tests are selected.

fn main() -> std::process::ExitCode {
    kubegraft::cli::main()
}
