//! Parses the parameters of a get, a list or a watch.

use std::time::Duration;

use http::{header::ACCEPT, request::Parts};
use kubecache_diagnostics::parse_duration;
use kubecache_store::{FieldSelector, Selector};

use crate::{
    fields::is_selectable,
    form::{Accepted, IncludeObject},
    refusal::Refusal,
    target::Target,
};

const LONGEST_WATCH: Duration = Duration::from_secs(3600);

#[derive(Debug, Default)]
pub(crate) struct Read {
    pub(crate) target: Target,
    pub(crate) labels: Selector,
    pub(crate) fields: FieldSelector,
    /// The accepted formats, with the preferred one first.
    pub(crate) accepted: Vec<Accepted>,
    pub(crate) include_object: IncludeObject,
    pub(crate) version: Version,
    pub(crate) verb: Verb,
}

/// The resourceVersion that is read, or that a watch starts from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Version {
    #[default]
    Current,
    NotOlderThan(u64),
    Exact(u64),
}

#[derive(Debug, Default)]
pub(crate) enum Verb {
    #[default]
    Get,
    List(Paging),
    Watch(Watching),
}

#[derive(Debug)]
pub(crate) struct Paging {
    pub(crate) limit: Option<usize>,
    pub(crate) token: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Watching {
    pub(crate) sends_initial_events: bool,
    /// Whether a bookmark marks the end of the initial events, as in a streaming list.
    pub(crate) marks_their_end: bool,
    pub(crate) allows_bookmarks: bool,
    pub(crate) timeout: Duration,
}

/// A request's query. A parameter that is empty counts as absent.
struct Parameters<'a>(Vec<(std::borrow::Cow<'a, str>, std::borrow::Cow<'a, str>)>);

impl Parameters<'_> {
    fn text(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| &**value)
            .filter(|value| !value.is_empty())
    }

    fn number(&self, name: &str) -> Result<Option<u64>, Refusal> {
        let parsed = self.text(name).map(str::parse).transpose();
        parsed.map_err(|_| Refusal::new(400, format_args!("{name} is not a whole number of 0 or more")))
    }

    /// Parses a boolean as the API server does: anything but `0` and `false` is true.
    fn flag(&self, name: &str) -> Option<bool> {
        self.text(name).map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }
}

impl Read {
    /// A get that is used only to check that the object exists.
    pub(crate) fn of_object(target: Target) -> Self {
        Self { target, accepted: vec![Accepted::Metadata], ..Self::default() }
    }

    pub(crate) fn parse(target: Target, head: &Parts) -> Result<Self, Refusal> {
        let query =
            Parameters(form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect());
        let accept: Vec<_> =
            head.headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok()).collect();
        let mut read = Self {
            accepted: Accepted::all_in(&accept.join(",")),
            include_object: IncludeObject::parse(query.text("includeObject"))?,
            version: query
                .number("resourceVersion")?
                .filter(|&number| number > 0)
                .map_or(Version::Current, Version::NotOlderThan),
            target,
            ..Self::default()
        };
        if !read.target.name.is_empty() {
            return Ok(read);
        }
        let rejected = |error| Refusal::new(400, error);
        read.labels = query.text("labelSelector").unwrap_or_default().parse().map_err(rejected)?;
        read.fields = query.text("fieldSelector").unwrap_or_default().parse().map_err(rejected)?;
        let is_unknown = |path| is_selectable(&read.target.group, &read.target.plural, path) == Some(false);
        if let Some((path, ..)) = read.fields.terms().find(|(path, ..)| is_unknown(path)) {
            return Err(Refusal::new(400, format_args!("field label not supported: {path}")));
        }
        read.verb = match query.flag("watch") {
            Some(true) => Verb::Watch(read.parse_watch(&query)?),
            _ => Verb::List(read.parse_list(&query)?),
        };
        Ok(read)
    }

    fn parse_list(&mut self, query: &Parameters<'_>) -> Result<Paging, Refusal> {
        let limit = query
            .number("limit")?
            .filter(|&limit| limit > 0)
            .map(|limit| limit.try_into().unwrap_or(usize::MAX));
        let (token, matching) =
            (query.text("continue").map(str::to_owned), query.text("resourceVersionMatch"));
        let invalid = |problem| Err(Refusal::new(422, problem));
        self.version = match (self.version, matching) {
            _ if query.text("sendInitialEvents").is_some() => {
                return invalid("sendInitialEvents is forbidden for list");
            }
            (_, Some(_)) if token.is_some() => {
                return invalid("resourceVersionMatch is forbidden when continue is provided");
            }
            (_, Some(_)) if query.text("resourceVersion").is_none() => {
                return invalid("resourceVersionMatch is forbidden unless resourceVersion is provided");
            }
            (Version::NotOlderThan(_), _) if token.is_some() => {
                return Err(Refusal::new(
                    400,
                    "specifying resource version is not allowed when using continue",
                ));
            }
            (Version::NotOlderThan(version), Some("Exact")) => Version::Exact(version),
            // For compatibility with clients from before `resourceVersionMatch`, a version with a limit means
            // that exact version.
            (Version::NotOlderThan(version), None) if limit.is_some() => Version::Exact(version),
            (version, None | Some("NotOlderThan")) => version,
            _ => {
                return invalid(
                    "resourceVersionMatch must be NotOlderThan, or Exact with a version other than 0",
                );
            }
        };
        Ok(Paging { limit, token })
    }

    fn parse_watch(&mut self, query: &Parameters<'_>) -> Result<Watching, Refusal> {
        let (initial, allows_bookmarks) =
            (query.flag("sendInitialEvents"), query.flag("allowWatchBookmarks") == Some(true));
        if query.text("resourceVersionMatch") != initial.map(|_| "NotOlderThan") {
            return Err(Refusal::new(
                422,
                "a watch takes resourceVersionMatch=NotOlderThan with sendInitialEvents, and none without",
            ));
        }
        if let Version::NotOlderThan(version) = self.version
            && initial != Some(true)
        {
            self.version = Version::Exact(version);
        }
        let timeouts = [
            query.number("timeoutSeconds")?.map(Duration::from_secs),
            query.text("timeout").and_then(|it| parse_duration(it).ok()),
        ];
        Ok(Watching {
            sends_initial_events: initial.unwrap_or(self.version == Version::Current),
            marks_their_end: initial == Some(true) && allows_bookmarks,
            allows_bookmarks,
            timeout: timeouts
                .into_iter()
                .flatten()
                .filter(|timeout| !timeout.is_zero())
                .fold(LONGEST_WATCH, Duration::min),
        })
    }
}
