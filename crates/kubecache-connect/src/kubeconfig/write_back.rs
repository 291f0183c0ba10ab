//! Shares OIDC tokens with kubectl through the kubeconfig. Many issuers accept each refresh token only once,
//! so a refresh that was not written back would log kubectl out.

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

/// Sets these fields of the user's `auth-provider.config`, and preserves the file's comments and layout.
pub(crate) fn update_provider_config(user: &UserEntry, fields: &[(&str, &str)]) -> Result<(), String> {
    let _lock = Lock::take(&user.file).map_err(|error| format!("its .lock file cannot be made ({error})"))?;
    let mut contents = read_text(&user.file)?;
    for (field, value) in fields {
        contents = with_field(contents, &user.name, field, value)?;
    }
    // Fall back to writing in place. A file that is a mount point, or belongs to another user, cannot be
    // replaced.
    replace_file(&user.file, &contents)
        .or_else(|_| fs::write(&user.file, &contents))
        .map_err(|error| format!("it cannot be written ({error})"))
}

fn config_in<'a>(documents: &'a mut [Value], name: &str) -> Option<&'a mut Value> {
    let lists = documents.iter_mut().filter_map(|document| document.get_mut("users")?.as_array_mut());
    lists.flatten().find(|user| text(&user["name"]) == name)?.pointer_mut("/user/auth-provider/config")
}

/// Sets one field by editing the text. It tries each edit that might be right, parses the result, and takes
/// the first that changes this field and nothing else.
fn with_field(contents: String, user: &str, field: &str, value: &str) -> Result<String, String> {
    const MOST_PLACES: usize = 256;
    const ANCHOR: &str = "refresh-token";
    let mut wanted = parse(&contents)?;
    let config =
        config_in(&mut wanted, user).and_then(Value::as_object_mut).ok_or("the user is no longer in it")?;
    let (old, quoted) = (config.insert(field.into(), value.into()), Value::from(value).to_string());
    // Each pair is a text to find, and what to put in its place.
    let replacements = match old.as_ref().map(text) {
        Some(old) if old.is_empty() => {
            ["''", "\"\"", "null"].map(|empty| (empty.to_owned(), quoted.clone())).into()
        }
        // Go escapes these three characters when it writes JSON, so look for that form too.
        Some(old) => vec![
            (old.replace('&', r"\u0026").replace('<', r"\u003c").replace('>', r"\u003e"), value.into()),
            (old, value.into()),
        ],
        // A new field goes before the refresh token, on a line of its own or within braces.
        None => {
            let indents =
                contents.lines().filter_map(|line| line.split_once(ANCHOR)).map(|(before, _)| before);
            let line_break = if contents.contains("\r\n") { "\r\n" } else { "\n" };
            let own_line = indents
                .map(|indent| (ANCHOR.into(), format!("{field}: {quoted}{line_break}{indent}{ANCHOR}")));
            let in_braces = [ANCHOR.to_owned(), format!("\"{ANCHOR}\"")]
                .map(|key| (key.clone(), format!("\"{field}\": {quoted}, {key}")));
            own_line.chain(in_braces).collect()
        }
    };
    let places = replacements
        .iter()
        .flat_map(|(from, to)| contents.match_indices(from.as_str()).map(move |place| (place, to)));
    let mut edits = places
        .take(MOST_PLACES)
        .map(|((start, from), to)| format!("{}{to}{}", &contents[..start], &contents[start + from.len()..]));
    edits
        .find(|edited| parse(edited).is_ok_and(|documents| documents == wanted))
        .ok_or_else(|| format!("its {field} is not written plainly on one line"))
}

/// Replaces the file atomically, so that a crash leaves either the old contents or the new.
fn replace_file(path: &Path, contents: &str) -> io::Result<()> {
    let path = fs::canonicalize(path)?;
    // Open it for writing first, because the rename would replace even a read-only file.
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

/// The lock file that kubectl also creates while it changes a kubeconfig.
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
        assert!(with_field(with("old"), "me", "refresh-token", "x', exec: 'y").is_err());
    }

    #[test]
    fn a_field_that_is_absent_empty_or_escaped_is_written_too() {
        for (before, after) in [
            ("\n     refresh-token: r", "\n     id-token: \"new\"\n     refresh-token: r"),
            (r#" {"refresh-token": "r"}"#, r#" {"id-token": "new", "refresh-token": "r"}"#),
            (" {id-token: ''}", r#" {id-token: "new"}"#),
            (r#" {"id-token": "a\u0026b"}"#, r#" {"id-token": "new"}"#),
        ] {
            let with =
                |config| format!("users:\n- name: me\n  user:\n   auth-provider:\n    config:{config}\n");
            assert_eq!(with_field(with(before), "me", "id-token", "new"), Ok(with(after)));
        }
    }
}
