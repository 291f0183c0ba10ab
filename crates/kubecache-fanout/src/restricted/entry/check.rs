//! Keeps an entry's channels in line with the viewer's rights.

use std::{collections::BTreeSet, sync::Arc};

use kubecache_diagnostics::Verb;
use kubecache_store::{
    Collection, Listing, PartitionStatus, State, StoreReader, Union,
    internal::{Decision, Permission, Place},
};

use super::{Beginning, GatedEntry, total_and_gaps};
use crate::{
    feed::Next,
    filters::EnqueueFilter,
    inbox::Marker,
    restricted::{
        GateContext,
        channel::{Channel, Namespaces},
        told::DeliveredState,
    },
    topic::Start,
};

impl GatedEntry {
    pub(in crate::restricted) fn check_rights(&mut self, context: &mut GateContext) {
        // Take the view before checking the rights, so that it holds nothing written after a right was lost.
        let running = self
            .topic
            .store()
            .map(|store| store.freeze())
            .filter(|view| view.summary().state != State::Stopped);
        if let Some(view) = &running {
            self.states.collection = Some(view.collection());
        }
        let Some(collection) = self.states.collection.clone() else { return };
        // The rights also apply to changes that are still waiting from a removed entry, so use an empty view
        // for it.
        let view = running.clone().unwrap_or_else(|| Arc::new(Union::new(collection.clone())));
        let asked = context.options.enqueue_filter.namespaces.as_ref();
        let permission = Permission::new(view.clone(), &*context.authorizer, Verb::Watch, asked);

        if self.beginning.is_some() && permission.is_undecided() {
            return match running {
                Some(view) => self.gather(&view, &permission, context),
                None if permission.is_being_reviewed() => {}
                None => self.channels.clear(),
            };
        }
        self.begin(running.as_ref(), &permission, context);
        let mut are_all_caught_up = running.is_some();
        for position in 0..self.channels.len() {
            let is_unchanged = self.narrow_channel(position, &permission, &collection, context);
            let channel = &mut self.channels[position];
            if is_unchanged && running.is_some() && channel.has_caught_up_with(&*view) {
                channel.told = DeliveredState::all_of(view.clone());
            } else {
                are_all_caught_up = false;
            }
        }
        self.channels
            .retain(|channel| !matches!(&channel.namespaces, Namespaces::Only(names) if names.is_empty()));
        if running.is_none() || permission.is_undecided() {
            return;
        }
        if !self.open_for_gains(&permission, &collection, context) && are_all_caught_up {
            self.merge_channels(&view, &permission, context);
        }
        self.tell_refusals(&permission, context);
        if context.options.makes_batches
            && !self.has_told_synced
            && self.has_loaded()
            && let Ok(listing) = total_and_gaps(&permission, context).and_then(Listing::complete)
        {
            self.has_told_synced = true;
            context.ready.push_back(Next::Marker(Marker::EntrySynced(self.topic.clone(), Box::new(listing))));
        }
    }

    /// Buffers changes in a paused channel of all namespaces until the rights are known. A replay or a
    /// comparison with a view needs no buffer, since it can simply start later. The exception is a unique
    /// subscription, which must also report short-lived objects.
    fn gather(&mut self, view: &Arc<dyn StoreReader>, permission: &Permission, context: &mut GateContext) {
        let can_wait = |beginning: &&Beginning| {
            matches!(beginning, Beginning::Replay | Beginning::Since(_)) && !context.options.is_unique
        };
        if let Some(beginning) =
            self.beginning.as_ref().filter(|it| !can_wait(it) && self.channels.is_empty())
        {
            let mut channel = self.first_channel(beginning, view, None, context);
            channel.is_paused = true;
            self.channels.push_back(channel);
        }
        self.states.tell(permission.refusals(), context);
    }

    /// Once the rights are known, opens the first channel, or narrows the one that has been buffering.
    fn begin(
        &mut self,
        running: Option<&Arc<dyn StoreReader>>,
        permission: &Permission,
        context: &GateContext,
    ) {
        let Some(beginning) = self.beginning.take() else { return };
        let allowed = permission.namespaces().cloned();
        match (self.channels.front_mut(), running, &allowed) {
            (Some(gathered), _, Some(allowed)) => gathered.namespaces = Namespaces::Only(allowed.clone()),
            (None, Some(view), _) if !permission.allows_nothing() => {
                self.channels.push_back(self.first_channel(&beginning, view, allowed.clone(), context));
            }
            _ => {}
        }
        // A right may have been lost since the subscriber read its view.
        if let (Beginning::Since(view), Some(allowed)) = (beginning, allowed)
            && let Some(shown) = view.as_shown()
        {
            let filter = context.options.enqueue_filter.as_filter();
            self.lost.push_back(
                DeliveredState::all_of(shown)
                    .into_lost(filter, move |namespace| !allowed.contains(namespace)),
            );
        }
    }

    fn first_channel(
        &self,
        beginning: &Beginning,
        now: &Arc<dyn StoreReader>,
        only: Option<BTreeSet<String>>,
        context: &GateContext,
    ) -> Channel {
        let namespaces = only.map_or(Namespaces::AllBut(BTreeSet::new()), Namespaces::Only);
        match beginning {
            Beginning::Now => {
                self.channel(namespaces, &[Start::Now], DeliveredState::all_of(now.clone()), context)
            }
            Beginning::After(revision) => self.channel(
                namespaces,
                &[Start::After(*revision), Start::Replay],
                DeliveredState::default(),
                context,
            ),
            Beginning::Replay => {
                self.channel(namespaces, &[Start::Replay], DeliveredState::default(), context)
            }
            Beginning::Since(view) => {
                let shown = view.as_shown().unwrap_or_else(|| view.clone());
                self.channel(
                    namespaces,
                    &[Start::Since(&shown)],
                    DeliveredState::all_of(shown.clone()),
                    context,
                )
            }
        }
    }

    fn channel(
        &self,
        namespaces: Namespaces,
        starts: &[Start<'_>],
        told: DeliveredState,
        context: &GateContext,
    ) -> Channel {
        let keys = Some([self.topic.key().to_owned()].into());
        let mut filter = EnqueueFilter { keys, wants_states: true, ..context.options.enqueue_filter.clone() };
        if let Namespaces::Only(names) = &namespaces {
            filter.namespaces = Some(names.clone());
        }
        Channel::new(context.options.join_topic(&self.topic, filter, starts), namespaces, told)
    }

    /// Removes the namespaces that are no longer allowed from a channel. Returns `true` if none was removed
    /// and none is pending review.
    fn narrow_channel(
        &mut self,
        position: usize,
        permission: &Permission,
        collection: &Collection,
        context: &mut GateContext,
    ) -> bool {
        let (channel, resource) = (&mut self.channels[position], collection.resource());
        let (mut kept, mut refusals, mut is_in_doubt) = (None, Vec::new(), false);
        match &channel.namespaces {
            _ if permission.is_cluster_wide() => {}
            Namespaces::AllBut(_) if permission.is_undecided() => is_in_doubt = true,
            Namespaces::AllBut(others) => kept = permission.namespaces().map(|allowed| allowed - others),
            Namespaces::Only(names) => {
                let mut still_allowed = names.clone();
                for name in names {
                    match context.authorizer.decide(Verb::Watch, resource, Place::Named(name)) {
                        Decision::Allowed => {}
                        Decision::Pending => is_in_doubt = true,
                        denied => {
                            still_allowed.remove(name);
                            refusals.extend(
                                denied.refusal(resource).map(|it| PartitionStatus::new(Some(name), it)),
                            );
                        }
                    }
                }
                kept = Some(still_allowed).filter(|_| !refusals.is_empty());
            }
        }
        // Pause a feed of all namespaces, or it would reveal the states of namespaces that are about to be
        // denied.
        channel.is_paused = is_in_doubt && matches!(channel.namespaces, Namespaces::AllBut(_));
        let is_unchanged = kept.is_none() && !is_in_doubt;
        self.lost.extend(kept.map(|kept| channel.narrow_to(kept)));
        context.is_in_doubt |= is_in_doubt;
        self.states.tell(&refusals, context);
        is_unchanged
    }

    /// The namespaces that the channels list explicitly.
    pub(super) fn named_namespaces(&self) -> BTreeSet<String> {
        let named = self.channels.iter().filter_map(|channel| match &channel.namespaces {
            Namespaces::Only(names) => Some(names),
            Namespaces::AllBut(_) => None,
        });
        named.flatten().cloned().collect()
    }

    /// Opens one channel for all the allowed namespaces that have none yet. Returns whether there were any.
    fn open_for_gains(
        &mut self,
        permission: &Permission,
        collection: &Arc<Collection>,
        context: &GateContext,
    ) -> bool {
        let taken = self.named_namespaces();
        let left_out = self.channels.iter().find_map(|channel| match &channel.namespaces {
            Namespaces::AllBut(others) => Some(others),
            Namespaces::Only(_) => None,
        });
        let gained = match left_out.or(permission.namespaces()).map(|wanted| wanted - &taken) {
            Some(gained) if gained.is_empty() => return false,
            Some(gained) => Namespaces::Only(gained),
            None => Namespaces::AllBut(taken),
        };
        let nothing: Arc<dyn StoreReader> = Arc::new(Union::new(collection.clone()));
        self.channels.push_back(self.channel(
            gained,
            &[Start::Since(&nothing)],
            DeliveredState::default(),
            context,
        ));
        true
    }

    /// Replaces several channels, or one whose feed is too wide, with a single new one. All of them must have
    /// caught up with `view`.
    fn merge_channels(
        &mut self,
        view: &Arc<dyn StoreReader>,
        permission: &Permission,
        context: &GateContext,
    ) {
        let is_untidy = self.channels.len() > 1 || self.channels.iter().any(Channel::is_narrower_than_feed);
        if !is_untidy || !self.has_loaded() || permission.allows_nothing() {
            return;
        }
        let namespaces =
            permission.namespaces().cloned().map_or(Namespaces::AllBut(BTreeSet::new()), Namespaces::Only);
        let mut merged =
            self.channel(namespaces, &[Start::Now], DeliveredState::all_of(view.clone()), context);
        // If the store has changed since `view`, the new feed has missed a change. The next check then tries
        // again.
        if self.topic.store().is_some_and(|store| store.revision() == view.revision()) {
            merged.has_loaded = true;
            self.channels = [merged].into();
        }
    }

    fn tell_refusals(&mut self, permission: &Permission, context: &mut GateContext) {
        let is_current = |namespace: &Option<String>| {
            permission.refusals().iter().any(|refusal| refusal.namespace == *namespace)
                || self.channels.iter().any(|channel| channel.tells_state_of(namespace))
        };
        self.states.stop_unless(is_current, context);
        self.states.tell(permission.refusals(), context);
    }
}
