//! What the arguments of `watch` select.

use std::collections::{BTreeMap, BTreeSet};

use kubecache::Entry;

use crate::{
    Failure, output,
    session::{Session, Unreachable, narrowed_to},
};

pub(super) struct Selection {
    pub(super) entries: Vec<Entry>,
    /// The wanted object names by entry key. An entry that is absent here is watched whole.
    pub(super) names: BTreeMap<String, BTreeSet<String>>,
}

impl Selection {
    pub(super) async fn of(arguments: &[String], session: &mut Session<'_>) -> Result<Self, Failure> {
        let split =
            |argument| match str::split_once(argument, '/').filter(|_| !session.is_configured(argument)) {
                Some((kind, name)) => (kind, Some(name)),
                None => (argument, None),
            };
        let targets: Vec<_> = arguments.iter().map(String::as_str).map(split).collect();
        let kinds: Vec<_> = targets.iter().map(|&(kind, _)| kind).collect();
        let entries = session.entries(&kinds, Unreachable::KeepTrying).await?;

        let (mut names, mut whole) = (BTreeMap::<_, BTreeSet<_>>::new(), Vec::new());
        for &(kind, name) in &targets {
            for entry in session.entries(&[kind], Unreachable::KeepTrying).await? {
                match name {
                    Some("") => {
                        return Err(Failure::usage(format_args!(
                            "`{kind}/` names no object; write {kind}/NAME"
                        )));
                    }
                    Some(name) => {
                        _ = names.entry(entry.key().to_owned()).or_default().insert(name.to_owned())
                    }
                    None => whole.push(entry.key().to_owned()),
                }
            }
        }
        names.retain(|key, _| !whole.contains(key));

        // Only warn, because the word may be a kind whose CRD has not been installed yet.
        if let [(first, None), others @ ..] = &targets[..]
            && !session.is_unknown(first)
            && let Some((word, _)) =
                others.iter().find(|(word, name)| name.is_none() && session.is_unknown(word))
        {
            output::note(format_args!(
                "warning: `{word}` is taken for a kind, which the server does not have; to watch one object, write {first}/{word}"
            ));
        }
        let narrow = |entry: Entry| {
            let own = names.get(entry.key());
            narrowed_to(entry, own.into_iter().flatten())
        };
        Ok(Self { entries: entries.into_iter().map(narrow).collect(), names })
    }
}
