//! Exit codes, and the lines that explain them.

use std::{fmt::Display, io};

use clap::error::ErrorKind;
use kubecache::{
    ConfigError, ConnectError, ConnectErrorKind, SelectorError, SetupError, diagnostics::printable,
};

/// Why the command ends early.
#[derive(Debug)]
pub(crate) struct Failure {
    code: i32,
    lines: Vec<String>,
}

impl Failure {
    /// Exit code 1, as for a failed connection or an object that does not exist.
    pub(crate) fn general(problem: impl Display) -> Self {
        Self { code: 1, lines: vec![problem.to_string()] }
    }

    pub(crate) fn usage(problem: impl Display) -> Self {
        Self { code: 2, lines: vec![problem.to_string()] }
    }

    pub(crate) fn missing(objects: impl IntoIterator<Item = String>) -> Self {
        Self { code: 1, lines: objects.into_iter().collect() }
    }

    pub(crate) fn not_ready(problems: impl IntoIterator<Item: Display>) -> Self {
        Self { code: 3, lines: problems.into_iter().map(|problem| problem.to_string()).collect() }
    }

    /// Prints the failure as a warning, for a command that continues after it.
    pub(crate) fn warn(&self) {
        self.lines.iter().for_each(|line| crate::output::note(format_args!("warning: {line}")));
    }

    pub(crate) fn exit(self) -> ! {
        self.lines.iter().for_each(|line| crate::output::note(format_args!("error: {line}")));
        std::process::exit(self.code)
    }
}

/// Turns clap's error into a one-line usage failure. For `--help` and `--version`, it prints them and exits.
pub(crate) fn of_usage(error: &clap::Error) -> Failure {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.render().to_string();
    let lines = text
        .lines()
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more information"));
    let problem = lines.map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
    Failure::usage(format_args!(
        "{}; see `kubecache --help`",
        printable(problem.trim_start_matches("error: "))
    ))
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // The reader, such as `head`, has closed the pipe, which is not an error.
            io::ErrorKind::BrokenPipe => Self { code: 0, lines: Vec::new() },
            _ => Self::general(format_args!("cannot write the output: {error}")),
        }
    }
}

impl From<ConnectError> for Failure {
    fn from(error: ConnectError) -> Self {
        if error.kind() == ConnectErrorKind::Credentials { Self::general(error) } else { Self::usage(error) }
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::usage(error)
    }
}

impl From<SetupError> for Failure {
    fn from(error: SetupError) -> Self {
        Self::usage(error)
    }
}

impl From<SelectorError> for Failure {
    fn from(error: SelectorError) -> Self {
        Self::usage(error)
    }
}
