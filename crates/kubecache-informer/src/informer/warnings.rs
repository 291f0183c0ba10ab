//! Warnings about problems that do not stop an entry from working.

use kubecache_codec::internal::why_never_found;
use kubecache_diagnostics::internal::short_line;
use kubecache_store::{Index, internal::is_server_alias};

use super::EntryInformer;
use crate::plan::NamespaceSearch;

impl EntryInformer {
    /// Finds field paths that the entry's objects can never have, and logs a warning once for each.
    pub(crate) fn check_paths(&self) {
        if !self.is_resolved() {
            return;
        }
        let mut known = self.path_warnings.lock();
        let (resource, selection, view) = (self.resource(), &self.spec.selection, self.store.view());
        let filtered =
            selection.local_fields.terms().map(|(path, ..)| path).filter(|path| !is_server_alias(path));
        // Check only the ignored paths in `metadata`. Fields are often ignored for all entries at once, and
        // other paths do not exist in every kind.
        let ignored = selection
            .rules
            .ignored_fields
            .iter()
            .filter(|path| path.leading_keys().next() == Some("metadata"));
        // A transform may add any field, so these paths are checked only if there is none.
        let after_transforms = (view.indexes().iter().flat_map(Index::paths))
            .chain(&selection.kept_fields)
            .chain(ignored)
            .filter(|_| selection.rules.transforms.is_empty());
        let misspelt = (filtered.chain(after_transforms))
            .filter_map(|path| why_never_found(resource.api_version(), resource.kind(), path));
        let dropped = view.indexes().iter().flat_map(Index::paths).filter_map(|path| {
            let ignored = selection.rules.ignored_fields.iter().find(|ignored| path.is_within(ignored))?;
            Some(format!(
                "the index on `{path}` finds nothing, as `{ignored}` is ignored; remove one of them"
            ))
        });
        let mut news = Vec::new();
        for warning in misspelt.chain(dropped).map(|text| short_line(&text)) {
            if !known.contains(&warning) {
                known.push(warning.clone());
                news.push(warning);
            }
        }
        drop(known);
        for warning in news {
            tracing::warn!(key = self.spec.key, "{warning}");
        }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let mut warnings = self.path_warnings.lock().clone();
        warnings.extend(self.lister().iter().flat_map(kubecache_lister::internal::warnings));
        if let Some(NamespaceSearch::Failed(cause)) =
            self.latest.borrow().fallback.as_ref().map(|known| &known.search)
        {
            warnings.push(format!(
                "only the named namespaces are watched, as the cluster's cannot be listed ({cause})"
            ));
        }
        let latest = self.latest.borrow().clone();
        if let Some(selector) = latest.namespace_selector().filter(|_| latest.matching_namespaces.is_some())
            && let Some(cause) = self.context.labelled.trouble(selector)
        {
            warnings.push(format!(
                "it keeps the namespaces that last matched `{selector}`, as they cannot be watched ({cause})"
            ));
        }
        warnings
    }
}
