//! Finds a resource by any name that kubectl accepts.

use kubecache_diagnostics::{Cause, CauseKind, Resource, Verb};

use super::{Discovery, ServedResource, each_kind_once};

impl ServedResource {
    fn long_names(&self) -> [&str; 3] {
        [self.resource.plural(), &self.singular, self.resource.kind()]
    }

    /// Whether `qualifier`, the part of a name after the first dot, matches this resource. It can be `group`,
    /// `version.group`, or just `version` for the core group.
    fn is_in(&self, qualifier: &str) -> bool {
        qualifier == self.resource.group() || is_version_and_group(qualifier, &self.resource)
    }

    /// Accepts a prefix of the group, such as `cert-manager` for `cert-manager.io`, as kubectl does.
    fn is_in_group_starting(&self, qualifier: &str) -> bool {
        !qualifier.is_empty() && self.resource.group().starts_with(qualifier)
    }
}

impl Discovery {
    /// Finds a resource by its plural, singular, Kind or short name, ignoring case. The name may be followed
    /// by `.group` or `.version.group`. Without a version, the group's preferred one is used. If the core
    /// group and others have the name, the core group wins.
    ///
    /// # Errors
    /// [`CauseKind::Ambiguous`], listing the candidates, if several groups have the name.
    /// [`CauseKind::NotServed`], with a suggestion, if none does. If the name may be in a group that did not
    /// answer, the error reports that instead.
    pub fn resolve(&self, name: &str) -> Result<&Resource, Cause> {
        let mut found = self.all_named(name)?;
        found.sort_by_key(|resource| (resource.group(), resource.plural()));
        found.dedup_by_key(|resource| (resource.group(), resource.plural()));
        if found.len() == 1 || found[0].group().is_empty() {
            return Ok(found[0]);
        }
        let candidates = found.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        Err(Cause::new(CauseKind::Ambiguous, format!("`{name}` is ambiguous; write one of {candidates}")))
    }

    /// Like [`resolve`](Self::resolve), but if several groups have the name, picks the one that the server
    /// lists first, as kubectl does.
    ///
    /// # Errors
    /// If no resource has that name.
    pub fn resolve_like_kubectl(&self, name: &str) -> Result<&Resource, Cause> {
        self.all_named(name).map(|found| found[0])
    }

    /// The resources of a category such as `all`, in the server's order, each in its preferred version.
    pub fn in_category(&self, category: &str) -> Vec<&Resource> {
        let members =
            self.resources.iter().filter(|served| served.categories.iter().any(|own| own == category));
        each_kind_once(members).map(|served| &served.resource).collect()
    }

    /// Returns every resource that `name` can mean, in the server's order. Fails if there is none.
    fn all_named(&self, name: &str) -> Result<Vec<&Resource>, Cause> {
        let lower = name.trim().to_lowercase();
        let (word, qualifier) =
            lower.split_once('.').map_or((&*lower, None), |(word, qualifier)| (word, Some(qualifier)));
        let by_long_name =
            |served: &ServedResource| served.long_names().iter().any(|name| name.eq_ignore_ascii_case(word));
        let by_short_name = |served: &ServedResource| served.short_names.iter().any(|name| name == word);
        for is_in in [ServedResource::is_in, ServedResource::is_in_group_starting] {
            for is_named in [&by_long_name as &dyn Fn(&ServedResource) -> bool, &by_short_name] {
                let is_meant = |served: &&ServedResource| {
                    is_named(served) && qualifier.is_none_or(|qualifier| is_in(served, qualifier))
                };
                let found: Vec<_> =
                    self.resources.iter().filter(is_meant).map(|served| &served.resource).collect();
                if !found.is_empty() {
                    return Ok(found);
                }
            }
        }
        Err(self.not_found(name, word, qualifier))
    }

    fn not_found(&self, name: &str, word: &str, qualifier: Option<&str>) -> Cause {
        let is_meant = |api_version: &str| {
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            qualifier.is_some_and(|qualifier| {
                qualifier == group || qualifier.split_once('.') == Some((version, group))
            })
        };
        if let Some((_, cause)) = self.broken.iter().find(|(api_version, _)| is_meant(api_version)) {
            return cause.clone();
        }
        let is_unknown = |(api_version, cause): &&(String, Cause)| {
            cause.kind() != CauseKind::NotServed
                && qualifier.is_none_or(|qualifier| api_version.starts_with(qualifier))
                && self.resources.iter().all(|served| served.resource.api_version() != api_version)
        };
        let suggestion = self.suggestion(word);
        match self.broken.iter().find(is_unknown) {
            Some((api_version, _)) => {
                let problem = format!(
                    "`{name}` may be in {api_version}, which does not answer; no other group has such a kind{suggestion}"
                );
                Cause::from_status(503, problem).with_verb(Verb::Discover)
            }
            None => Cause::new(
                CauseKind::NotServed,
                format!("the server has no kind called `{name}` that can be listed{suggestion}"),
            ),
        }
    }

    pub(super) fn suggestion(&self, word: &str) -> String {
        let word: String = word.chars().take(100).collect();
        let distance = |served: &ServedResource| {
            served
                .long_names()
                .map(|name| strsim::osa_distance(&name.to_lowercase(), &word))
                .into_iter()
                .min()
        };
        let near =
            self.resources.iter().filter(|served| distance(served) <= Some((word.len() / 3).clamp(1, 3)));
        match near.min_by_key(|served| distance(served)) {
            Some(served) => format!("; did you mean `{}`?", served.resource),
            None => "; `kubectl api-resources` lists the kinds it has".into(),
        }
    }
}

/// Whether `name`, which resolved to `resource`, spells out that resource's version.
pub fn names_a_version(name: &str, resource: &Resource) -> bool {
    let name = name.trim().to_lowercase();
    name.split_once('.').is_some_and(|(_, qualifier)| is_version_and_group(qualifier, resource))
}

/// Whether `qualifier` is the resource's `version.group`, or just its `version` for the core group.
fn is_version_and_group(qualifier: &str, resource: &Resource) -> bool {
    qualifier.split_once('.').unwrap_or((qualifier, "")) == (resource.version(), resource.group())
}
