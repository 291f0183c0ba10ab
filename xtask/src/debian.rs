//! Unpacks packages of any Debian suite under `target/`, installing nothing into the system.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// A private apt state for one suite, from the mirror that this system uses.
#[derive(Debug)]
pub struct Suite {
    dir: PathBuf,
    options: Vec<String>,
    sh: Shell,
}

impl Suite {
    /// Fetches the suite's package lists.
    ///
    /// # Errors
    /// If this is not a Debian system, or the mirror cannot be reached.
    pub fn open(name: &str) -> Result<Self> {
        let sh = Shell::new()?;
        let sources =
            sh.read_file("/etc/apt/sources.list.d/debian.sources").context("this needs a Debian system")?;
        let mirror =
            sources.lines().find_map(|line| line.strip_prefix("URIs:")).context("apt names no mirror")?;
        let dir = crate::target().join("tools/debian").join(name);
        for folder in ["lists/partial", "cache/archives/partial", "parts"] {
            sh.create_dir(dir.join(folder))?;
        }
        sh.write_file(
            dir.join("sources.list"),
            format!("deb [signed-by={KEYRING}] {} {name} main\n", mirror.trim()),
        )?;
        let places = [
            ("Etc::sourcelist", "sources.list"),
            ("Etc::sourceparts", "parts"),
            ("State::lists", "lists"),
            ("Cache", "cache"),
        ];
        let mut options: Vec<_> = places
            .iter()
            .map(|(option, place)| format!("-oDir::{option}={}", dir.join(place).display()))
            .collect();
        options.push("-oDir::State::status=/dev/null".into());
        let apt = &options;
        cmd!(sh, "apt-get -qq {apt...} update").quiet().run()?;
        Ok(Self { dir, options, sh })
    }

    /// The packages that installing `packages` on an empty system would bring.
    ///
    /// # Errors
    /// If the suite lacks one of them.
    pub fn closure(&self, packages: &[&str]) -> Result<Vec<String>> {
        let apt = &self.options;
        let plan =
            cmd!(self.sh, "apt-get {apt...} -s --no-install-recommends install {packages...}").read()?;
        Ok(plan
            .lines()
            .filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next())
            .map(Into::into)
            .collect())
    }

    /// Unpacks `packages` into one fresh folder, `into`.
    ///
    /// # Errors
    /// If one cannot be downloaded or unpacked.
    pub fn unpack(&self, packages: &[impl AsRef<std::ffi::OsStr>], into: &std::path::Path) -> Result<()> {
        let (sh, apt, debs) = (&self.sh, &self.options, self.dir.join("debs"));
        for folder in [&debs, into] {
            sh.remove_path(folder)?;
            sh.create_dir(folder)?;
        }
        let _inside = sh.push_dir(&debs);
        cmd!(sh, "apt-get -qq {apt...} download {packages...}").quiet().run()?;
        for deb in sh.read_dir(&debs)? {
            cmd!(sh, "dpkg -x {deb} {into}").quiet().run()?;
        }
        Ok(())
    }
}
