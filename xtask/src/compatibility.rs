//! Makes sure that a release's programs are never edited. If one breaks, the library must be fixed instead.
//!
//! `compatibility/COMMIT/` holds that commit's examples as they were, and the Rust blocks of its manual. They
//! are built and run with the other tests.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

/// Each release, with the hash of its files.
const RELEASES: [(&str, &str); 1] = [("4e9f347", "9bfc2ae9a3996264c1b7ff0b33080406f83db00e")];

pub(crate) fn check_unedited(sh: &Shell) -> Result<()> {
    for (commit, expected) in RELEASES {
        let folder = format!("compatibility/{commit}");
        let files = cmd!(sh, "git ls-files {folder}").quiet().read()?;
        let hashes = cmd!(sh, "git hash-object --stdin-paths").stdin(&files).quiet().read()?;
        let hash = cmd!(sh, "git hash-object --stdin").stdin(files + &hashes).quiet().read()?;
        ensure!(
            hash == expected,
            "{folder} has been edited (its hash is now {hash}); restore it, and mend the library that broke it"
        );
    }
    Ok(())
}
