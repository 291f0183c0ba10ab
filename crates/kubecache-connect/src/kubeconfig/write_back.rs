//! Shares OIDC tokens with kubectl through the kubeconfig. Many issuers accept each refresh token only once, so
//! a refresh that was not written back would log kubectl out.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde_json::Value;

use super::files::{parse, read_text, text};
use crate::settings::UserEntry;

/// The `auth-provider.config` of the user, as the file has it now.
pub(crate) fn provider_config(user: &UserEntry) -> Option<Value> {
    let mut documents = parse(&read_text(&user.file).ok()?).ok()?;
    config_in(&mut documents, &user.name).map(Value::take)
}

/// Sets those of these fields of the user's `auth-provider.config` that have a value already. Comments and layout stay.
pub(crate) fn update_provider_config(user: &UserEntry, fields: &[(&str, &str)]) -> Result<(), String> {
    let _lock = Lock::take(&user.file).map_err(|error| format!("its .lock file cannot be made ({error})"))?;
    let mut contents = read_text(&user.file)?;
    for (field, value) in fields {
        contents = with_field(contents, &user.name, field, value)?;
    }
    // A file that is mounted by itself, or is another user's, can only be written in place.
    replace_file(&user.file, &contents)
        .or_else(|_| fs::write(&user.file, &contents))
        .map_err(|error| format!("it cannot be written ({error})"))
}

fn config_in<'a>(documents: &'a mut [Value], name: &str) -> Option<&'a mut Value> {
    let lists = documents.iter_mut().filter_map(|document| document.get_mut("users")?.as_array_mut());
    lists.flatten().find(|user| text(&user["name"]) == name)?.pointer_mut("/user/auth-provider/config")
}

/// Replaces the old value where it stands in the text. It may stand in several places, so the right one is that
/// which, parsed again, changes this field and nothing else.
fn with_field(contents: String, user: &str, field: &str, value: &str) -> Result<String, String> {
    const MOST_PLACES: usize = 64;
    let mut wanted = parse(&contents)?;
    let slot = config_in(&mut wanted, user).and_then(|config| config.get_mut(field));
    let old = slot.map(|slot| text(&std::mem::replace(slot, value.into()))).unwrap_or_default();
    if old.is_empty() {
        return Ok(contents);
    }
    let edit = |(start, _)| format!("{}{value}{}", &contents[..start], &contents[start + old.len()..]);
    let mut edits = contents.match_indices(&old).take(MOST_PLACES).map(edit);
    edits
        .find(|edited| parse(edited).is_ok_and(|documents| documents == wanted))
        .ok_or_else(|| format!("its {field} is not written plainly on one line"))
}

/// A crash leaves the old file or the new one, and never half of one.
fn replace_file(path: &Path, contents: &str) -> io::Result<()> {
    let path = fs::canonicalize(path)?;
    // Renaming would replace even a file that is read-only.
    let metadata = File::options().append(true).open(&path)?.metadata()?;
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    new.write_all(contents.as_bytes())?;
    new.as_file().set_permissions(metadata.permissions())?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        fchown(new.as_file(), Some(metadata.uid()), Some(metadata.gid()))?;
    }
    new.as_file().sync_all()?;
    new.persist(path)?;
    Ok(())
}

/// The file that kubectl also creates while it changes a kubeconfig.
struct Lock(PathBuf);

impl Lock {
    fn take(kubeconfig: &Path) -> io::Result<Self> {
        let path = kubeconfig.with_added_extension("lock");
        File::create_new(&path)?;
        Ok(Self(path))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // If it is gone already, nothing is left to do.
        let _ = fs::remove_file(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_own_field_changes_although_its_value_stands_elsewhere_too() {
        let with = |token: &str| {
            format!(
                "# old\nusers:\n- {{name: old, user: {{auth-provider: {{config: {{refresh-token: old}}}}}}}}\n\
                 - name: me\n  user: {{auth-provider: {{config: {{refresh-token: '{token}'}}}}}} # old\n"
            )
        };
        assert_eq!(with_field(with("old"), "me", "refresh-token", "new"), Ok(with("new")));
        assert_eq!(with_field(with("old"), "me", "id-token", "new"), Ok(with("old")));
        assert!(with_field(with("old"), "me", "refresh-token", "x', exec: 'y").is_err());
    }
}
