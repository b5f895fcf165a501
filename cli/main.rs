//! A crate apart from the commands, which are built small: the crate that is linked last decides how
//! the whole program is optimized.

fn main() -> std::process::ExitCode {
    tactus_cli::main()
}
