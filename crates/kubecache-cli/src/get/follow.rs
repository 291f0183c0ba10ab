//! `get --watch`

use std::io::Write;

use futures::StreamExt;
use kubecache::{
    DeleteReason, Notice, Object, State,
    changes::{DEFAULT_QUEUE, StateChange},
};

use super::{Found, ObjectFormat, Printer};
use crate::{Failure, output};

impl Printer<'_> {
    /// Prints the objects that were found, and then each one again when it is changed or deleted.
    pub(super) async fn follow(&mut self, mut found: Found) -> Result<(), Failure> {
        let subscribe = found.store.subscribe().states().coalesce_after(DEFAULT_QUEUE);
        let mut notices = found
            .view
            .take()
            .into_iter()
            .fold(subscribe, |subscribe, view| subscribe.since(view.reader()))
            .start();
        let (objects, mut is_first) = (std::mem::take(&mut found.objects), true);
        if self.args.output.is_table() || matches!(self.args.output, ObjectFormat::CustomColumns(_)) {
            self.print(vec![Found { objects, ..found.clone() }], false).await?;
        } else {
            for object in objects {
                self.print_another(&found, object, &mut is_first).await?;
            }
        }
        let mut has_warned = false;
        while let Some(notice) = notices.next().await {
            match notice {
                // The object has not changed; it is just no longer watched. The state notice that follows
                // says why.
                Notice::Change(change) if change.reason() == Some(DeleteReason::Unwatched) => {}
                Notice::Change(change) if self.is_wanted(&found, change.object()) => {
                    self.print_another(&found, change.object().clone(), &mut is_first).await?;
                }
                Notice::State(change) if has_warned || change.health().state() != State::Ready => {
                    has_warned = true;
                    tell_state(&change);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn is_wanted(&self, found: &Found, object: &Object) -> bool {
        (found.names.is_empty() || found.names.iter().any(|name| name == object.name()))
            && self.args.owner.as_ref().is_none_or(|uid| object.owners().any(|owner| owner.uid() == uid))
    }

    async fn print_another(
        &mut self,
        found: &Found,
        object: Object,
        is_first: &mut bool,
    ) -> Result<(), Failure> {
        if !std::mem::take(is_first) && matches!(self.args.output, ObjectFormat::Yaml) {
            writeln!(std::io::stdout(), "---")?;
        }
        if self.args.output.is_table() {
            return self
                .tables
                .print_change(Found { objects: vec![object], ..found.clone() }, self.session)
                .await;
        }
        self.print(vec![Found { objects: vec![object], ..found.clone() }], true).await
    }
}

fn tell_state(change: &StateChange) {
    let prefix = if change.health().state() == State::Ready { "" } else { "warning: " };
    let because = change.health().cause().map(|cause| format!(": {cause}")).unwrap_or_default();
    let place = change.namespace().map(|name| format!(" in namespace {name}")).unwrap_or_default();
    output::note(format_args!("{prefix}{}{place} are {}{because}", change.entry(), change.health().state()));
}
