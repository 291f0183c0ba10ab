//! Replaces a file atomically, by writing a temporary *draft* and renaming it. A crash, a full disk or a
//! second writer therefore always leaves a complete file.

use std::{
    ffi::OsString,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::{error::Problem, frames::FrameReader};

const DRAFT_SUFFIX: &str = ".kubecache-draft";
/// The draft's name includes at most this many characters of the file's name, so that it stays within 255
/// bytes.
const LONGEST_NAME_IN_DRAFT: usize = 48;

/// Opens a file, and reads just enough to verify that it is a state file.
pub(crate) fn open(path: &Path) -> Result<FrameReader<io::BufReader<File>>, Problem> {
    // Check the type first, because opening a named pipe would block until it has a writer.
    if !fs::metadata(path).map_err(Problem::of_reading)?.is_file() {
        return Err(Problem::Foreign);
    }
    let file = File::open(path).map_err(Problem::of_reading)?;
    let length = file.metadata().map_err(Problem::of_reading)?.len();
    FrameReader::begin(io::BufReader::new(file), length)
}

fn check_replaceable(path: &Path) -> Result<(), Problem> {
    match open(path) {
        Ok(_) | Err(Problem::Missing | Problem::Damaged(_)) => Ok(()),
        Err(problem) => Err(problem),
    }
}

/// Checks that [`replace`] can be expected to work, without changing the file.
pub(crate) fn check(path: &Path) -> Result<(), Problem> {
    check_replaceable(path)?;
    Destination::of(path).draft().map(drop).map_err(Problem::Unwritable)
}

pub(crate) fn replace(path: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> Result<(), Problem> {
    check_replaceable(path)?;
    let destination = Destination::of(path);
    destination.remove_abandoned_drafts();
    let draft = destination.draft().map_err(Problem::Unwritable)?;
    write(draft.as_file()).and_then(|()| draft.as_file().sync_all()).map_err(Problem::Unwritable)?;
    // Check again, because another file may have been put there during the write.
    check_replaceable(path)?;
    draft.persist(&destination.file).map_err(|failed| Problem::Unwritable(failed.error))?;
    // Not every system can sync a directory. At worst, a power cut then brings back the previous file.
    let _ = File::open(&destination.folder).and_then(|folder| folder.sync_all());
    Ok(())
}

struct Destination {
    file: PathBuf,
    folder: PathBuf,
    draft_prefix: OsString,
}

impl Destination {
    fn of(path: &Path) -> Self {
        // Follow a symbolic link, so that its target is replaced and the link stays.
        let target = |link: PathBuf| path.with_file_name("").join(link);
        let file = fs::canonicalize(path)
            .or_else(|_| fs::read_link(path).map(target))
            .unwrap_or_else(|_| path.into());
        let folder = file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new(".")).into();
        let name: String = file
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .chars()
            .take(LONGEST_NAME_IN_DRAFT)
            .collect();
        Self { file, folder, draft_prefix: format!(".{name}.").into() }
    }

    /// Creates and locks a temporary file with mode 0600, which is removed when it is dropped.
    fn draft(&self) -> io::Result<NamedTempFile> {
        let draft = tempfile::Builder::new()
            .prefix(&self.draft_prefix)
            .suffix(DRAFT_SUFFIX)
            .tempfile_in(&self.folder)?;
        // A failure is harmless: if the file system has no locks, no other writer can lock this draft and
        // take it for abandoned.
        let _ = draft.as_file().lock();
        Ok(draft)
    }

    /// Removes the drafts of writers that were killed. A running writer locks its draft before writing, so a
    /// draft that has content and no lock is abandoned.
    fn remove_abandoned_drafts(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name().into_encoded_bytes();
            let is_draft = name.starts_with(self.draft_prefix.as_encoded_bytes())
                && name.ends_with(DRAFT_SUFFIX.as_bytes());
            if is_draft
                && entry.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
                && File::open(entry.path()).is_ok_and(|draft| draft.try_lock().is_ok())
            {
                // Another writer may have removed it first.
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::frames::FrameWriter;

    fn names_in(folder: &Path) -> Vec<OsString> {
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name()).collect()
    }

    fn write_empty(file: &File) -> io::Result<()> {
        FrameWriter::begin(file)?.end()
    }

    #[test]
    fn a_full_disk_leaves_the_last_file_and_no_draft() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        replace(&path, write_empty).unwrap();
        let before = fs::read(&path).unwrap();
        let fill = |mut file: &File| file.write_all(b"half").and(Err(io::ErrorKind::StorageFull.into()));
        assert!(matches!(replace(&path, fill), Err(Problem::Unwritable(_))));
        assert_eq!((fs::read(&path).unwrap(), names_in(folder.path())), (before, vec!["state".into()]));
    }

    #[test]
    fn a_dead_writers_draft_is_removed_and_a_living_ones_is_not() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        fs::write(folder.path().join(format!(".state.dead{DRAFT_SUFFIX}")), "half").unwrap();
        let write_around_another = |file: &File| {
            let frames = FrameWriter::begin(file)?;
            replace(&path, write_empty).unwrap();
            frames.end()
        };
        replace(&path, write_around_another).unwrap();
        assert_eq!(names_in(folder.path()), ["state"]);
    }

    #[test]
    fn a_file_that_appears_during_the_write_is_not_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        let outcome = replace(&path, |file| fs::write(&path, "notes").and_then(|()| write_empty(file)));
        assert!(matches!(outcome, Err(Problem::Foreign)));
        assert_eq!(fs::read_to_string(&path).unwrap(), "notes");
    }

    #[cfg(unix)]
    #[test]
    fn a_link_stays_a_link_and_the_file_is_private() {
        use std::os::unix::fs::{PermissionsExt, symlink};
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        symlink("state", &link).unwrap();
        for _ in 0..2 {
            replace(&link, write_empty).unwrap();
            assert!(link.is_symlink());
            assert_eq!(
                fs::metadata(folder.path().join("state")).unwrap().permissions().mode() & 0o777,
                0o600
            );
        }
        assert!(matches!(replace(folder.path(), write_empty), Err(Problem::Foreign)));
    }
}
