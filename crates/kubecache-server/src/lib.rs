//! The Kubernetes read API as a tower `Service` over stores: discovery, get, list and watch, for kubectl, k9s, informers and
//! kube's own client.
//!
//! An [`ApiServer`] answers from the stores of a [`Backend`]. `Cache::api_server` in the `kubecache` crate makes one of a cache.
//! It answers a request in full or refuses it, and changes nothing. **It does not know who is asking**, so put
//! authentication in front of it.
//!
//! ```text
//! request → route ─┬─ discovery, access review, what is passed on
//!                  └─ read → answering (a store that can answer in full) ─┬─ list, get ────────┬─ form (JSON, protobuf, Table)
//!                                                                         └─ watch ← history ──┘
//! ```

mod answering;
mod backend;
mod discovery;
mod fields;
mod form;
mod history;
mod list;
mod open_lists;
mod pass_on;
mod read;
mod refusal;
mod reply;
mod review;
mod route;
mod server;
mod target;
mod watch;

pub use backend::{Backend, PrinterColumns, ServedStore};
pub use reply::ReplyBody;
pub use server::ApiServer;

/// What the other kubecache crates need, and users do not. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        discovery::Groups,
        fields::is_selectable,
        form::watch_frame,
        refusal::{reason_of, refusal_reply, status_body},
        route::{METRICS_GROUP, parse_request},
        server::{answer_in_full, can_answer_in_full},
        target::{Target, parameter},
    };
}
