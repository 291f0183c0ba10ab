//! The command line.

use std::{
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroU32,
    path::PathBuf,
    time::Duration,
};

use clap::{Arg, ArgAction, Args, Parser, Subcommand, ValueEnum};
use kubecache::{ListOptions, ListStrategy, Shard, ShardBy, diagnostics::parse_duration};

use crate::{Failure, get::ObjectFormat};

const EXAMPLES: &str = "\
Examples:
  kubecache sync --demo                        load a generated cluster, with no kubeconfig
  kubecache sync pods,deploy -o json           load two kinds, and print the status JSON
  kubecache get po -A -l app=web               list pods by label
  kubecache get po -A --count-by Status        count pods by their status
  kubecache get slices --config f.yaml --index shop --index web
  kubecache related secret/db -n shop          print what uses a Secret
  kubecache sync --state-file prod.state       save the cluster as it is now
  kubecache get po --state-file prod.state --offline
  kubecache watch pods --diff -n shop,search   print each change, with the fields that differ
  kubecache serve --listen 0 --write-kubeconfig cache.yaml

Exit codes: 0 all ready; 1 no connection, or no such object; 2 bad usage, selector, kubeconfig,
configuration or state file; 3 some kind is not ready.";

/// Keep a live, indexed copy of Kubernetes kinds in memory, and show what it holds
#[derive(Debug, Parser)]
#[command(name = "kubecache", version, after_help = EXAMPLES, args_override_self = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Load kinds tier by tier, and print their status
    Sync(SyncArgs),
    /// Print objects, as kubectl does
    Get(GetArgs),
    /// Load kinds, and print every change until interrupted
    Watch(WatchArgs),
    /// Print what an object uses, and what uses it
    Related(RelatedArgs),
    /// Answer kubectl, k9s and informers from the cache, read-only, on loopback
    Serve(ServeArgs),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Debug, Args)]
pub(crate) struct SyncArgs {
    /// Kinds as kubectl spells them, or entries of --config [default: the config's, else the 28 built in]
    #[arg(value_name = "KIND", value_delimiter = ',')]
    pub(crate) kinds: Vec<String>,
    #[command(flatten)]
    pub(crate) breadth: Breadth,
    #[command(flatten)]
    pub(crate) saving: Saving,
    /// How to print the status
    #[arg(short, long, value_enum, default_value_t)]
    pub(crate) output: Format,
}

#[derive(Debug, Args)]
pub(crate) struct GetArgs {
    /// KIND[,KIND...] [NAME...], or KIND/NAME... A kind is spelt as for kubectl, or is a category such as `all`, or an
    /// entry of --config
    #[arg(value_name = "KIND", required = true)]
    pub(crate) targets: Vec<String>,
    /// Only objects that this uid owns
    #[arg(long, value_name = "UID")]
    pub(crate) owner: Option<String>,
    /// The next component of the entry's indexBy key; repeat it for more
    #[arg(long, value_name = "KEY")]
    pub(crate) index: Vec<String>,
    /// table, wide, name, json, yaml, jsonpath=TEMPLATE or custom-columns=HEADER:PATH,...
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    pub(crate) output: ObjectFormat,
    /// Sort by a field path, such as .metadata.creationTimestamp, or by a column
    #[arg(long, value_name = "PATH|COLUMN")]
    pub(crate) sort_by: Option<String>,
    /// Print how many objects have each value of this column, instead of the objects
    #[arg(long, value_name = "COLUMN", conflicts_with_all = ["watch", "sort_by", "show_labels", "label_columns"])]
    pub(crate) count_by: Option<String>,
    /// Add a last column with all labels
    #[arg(long)]
    #[arg(kubectl_flag = true)]
    pub(crate) show_labels: bool,
    /// Add a column for each of these labels
    #[arg(short = 'L', long, value_name = "KEYS", value_delimiter = ',')]
    pub(crate) label_columns: Vec<String>,
    /// Print no line of column names
    #[arg(long)]
    #[arg(kubectl_flag = true)]
    pub(crate) no_headers: bool,
    /// An object that does not exist is no error
    #[arg(long)]
    #[arg(kubectl_flag = true)]
    pub(crate) ignore_not_found: bool,
    /// Go on, and print each object again when it changes
    #[arg(short, long, conflicts_with_all = ["index", "offline"])]
    #[arg(kubectl_flag = true)]
    pub(crate) watch: bool,
    #[command(flatten)]
    pub(crate) reading: OfflineReading,
}

#[derive(Debug, Args)]
pub(crate) struct WatchArgs {
    /// Kinds as kubectl spells them, entries of --config, or single objects as KIND/NAME [default: the config's entries,
    /// else the 28 kinds built in]
    #[arg(value_name = "KIND", value_delimiter = ',')]
    pub(crate) kinds: Vec<String>,
    #[command(flatten)]
    pub(crate) breadth: Breadth,
    #[command(flatten)]
    pub(crate) saving: Saving,
    /// Show the fields that each update changed
    #[arg(long)]
    pub(crate) diff: bool,
    /// Print each object once, and no updates or deletes
    #[arg(long)]
    pub(crate) unique: bool,
    /// Serve /status, /metrics and /readyz here; a bare port means loopback
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub(crate) listen: Option<SocketAddr>,
    /// How to print the changes
    #[arg(short, long, value_enum, default_value_t)]
    pub(crate) output: Format,
}

#[derive(Debug, Args)]
pub(crate) struct RelatedArgs {
    /// The object, such as secret/db-password. The kind is spelt as for kubectl
    #[arg(value_name = "KIND/NAME")]
    pub(crate) object: String,

    /// How to print the edges
    #[arg(short, long, value_enum, default_value_t)]
    pub(crate) output: GraphFormat,
    #[command(flatten)]
    pub(crate) reading: OfflineReading,
}

#[derive(Debug, Args)]
pub(crate) struct ServeArgs {
    /// Only these kinds, or entries of --config [default: the config's entries, else any kind when it is first asked for]
    #[arg(value_name = "KIND", value_delimiter = ',')]
    pub(crate) kinds: Vec<String>,
    /// A loopback address, or a port. Port 0 takes a free one
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub(crate) listen: SocketAddr,
    /// Where to write the kubeconfig for clients, which holds their token
    #[arg(long, value_name = "FILE")]
    pub(crate) write_kubeconfig: PathBuf,
    #[command(flatten)]
    pub(crate) breadth: Breadth,
    #[command(flatten)]
    pub(crate) saving: Saving,
    /// Serve only what the state file has, and ask no server
    #[arg(long, requires = "state_file", conflicts_with_all = ["namespace_selector", "shard"])]
    pub(crate) offline: bool,
}

/// The state file of a command that loads whole kinds.
#[derive(Debug, Args)]
pub(crate) struct Saving {
    /// Save the objects here. All commands but sync also start from it, and save every minute and at the end
    #[arg(long, value_name = "FILE")]
    pub(crate) state_file: Option<PathBuf>,
    /// Let Secrets into the state file, and out of serve
    #[arg(long)]
    pub(crate) include_secrets: bool,
}

/// The state file of a command that prints once.
#[derive(Debug, Args)]
pub(crate) struct OfflineReading {
    /// The file that --offline reads
    #[arg(long, value_name = "FILE", requires = "offline")]
    pub(crate) state_file: Option<PathBuf>,
    /// Read only the state file, and ask no server
    #[arg(long, requires = "state_file")]
    offline: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(crate) enum GraphFormat {
    #[default]
    Table,
    Json,
    /// For Graphviz
    Dot,
}

/// How much of the cluster a command that loads whole kinds takes.
#[derive(Debug, Args)]
pub(crate) struct Breadth {
    /// Every kind that can be listed and watched, as CRDs come and go, beside any that are named
    #[arg(long)]
    pub(crate) all_kinds: bool,
    /// Only the namespaces whose labels match, as they change
    #[arg(long, value_name = "SELECTOR")]
    pub(crate) namespace_selector: Option<String>,
    /// Only shard I of N, counting from 0
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    shard: Option<Shard>,
    /// What decides an object's shard [default: uid]
    #[arg(long, value_enum, value_name = "FIELD", requires = "shard")]
    shard_by: Option<ShardField>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum ShardField {
    Uid,
    Namespace,
}

impl Breadth {
    /// Whether `--fallback-namespaces` is worth suggesting, which it is only if no option already chooses
    /// namespaces.
    pub(crate) fn can_fall_back(&self, common: &Common) -> bool {
        self.namespace_selector.is_none() && common.names_no_namespace()
    }

    pub(crate) fn shard(&self) -> Shard {
        let by = if self.shard_by == Some(ShardField::Namespace) { ShardBy::Namespace } else { ShardBy::Uid };
        self.shard.and_then(|shard| Shard::new(shard.index(), shard.count(), by).ok()).unwrap_or(Shard::WHOLE)
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Common {
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true, value_name = "NAME")]
    pub(crate) context: Option<String>,
    /// Act as this user, or as system:serviceaccount:NAMESPACE:NAME
    #[arg(long = "as", global = true, value_name = "USER")]
    pub(crate) as_user: Option<String>,
    /// Act as a member of this group too; repeat it for more
    #[arg(long = "as-group", global = true, value_name = "GROUP")]
    pub(crate) as_groups: Vec<String>,
    /// Use a generated, changing cluster in this process [default: 2000 pods]
    #[cfg(feature = "demo")]
    #[arg(long, global = true, value_name = "PODS", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "2000", value_parser = clap::value_parser!(u32).range(..=200_000))]
    pub(crate) demo: Option<u32>,
    /// A YAML or JSON file of entries
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Only these namespaces [default: for get and related the context's, else the widest allowed]
    #[arg(short = 'n', long = "namespace", global = true, value_name = "NS", value_delimiter = ',')]
    pub(crate) namespaces: Vec<String>,
    /// All namespaces
    #[arg(short = 'A', long, global = true)]
    #[arg(kubectl_flag = true)]
    pub(crate) all_namespaces: bool,
    /// Namespaces to try where the whole cluster is forbidden
    #[arg(long, global = true, value_name = "NS", value_delimiter = ',')]
    pub(crate) fallback_namespaces: Vec<String>,
    /// Only objects whose labels match
    #[arg(short = 'l', long, global = true, value_name = "SELECTOR")]
    pub(crate) selector: Option<String>,
    /// Only objects whose fields match, of the fields that the server supports
    #[arg(long, global = true, value_name = "SELECTOR")]
    pub(crate) field_selector: Option<String>,
    /// How long kinds may take to load; watch then warns, and goes on. 0 means no limit
    #[arg(long, global = true, value_name = "D", alias = "request-timeout", value_parser = parse_duration, default_value = "5m")]
    timeout: Duration,
    /// Give up on a list that sends no byte for this long [default: 60s]
    #[arg(long, global = true, value_name = "D", value_parser = parse_positive)]
    stall_timeout: Option<Duration>,
    /// Renew each watch after a random D to 2D [default: 2m]
    #[arg(long, global = true, value_name = "D", value_parser = parse_positive)]
    watch_timeout: Option<Duration>,
    /// How long lists must keep getting 403 before objects are dropped [default: 30s]
    #[arg(long, global = true, value_name = "D", value_parser = parse_duration)]
    forbidden_grace: Option<Duration>,
    /// Objects in a page; giving this makes auto list page by page [default: 500]
    #[arg(long, global = true, alias = "chunk-size", value_name = "N")]
    page_size: Option<NonZeroU32>,
    /// How to list
    #[arg(long, global = true, value_enum, default_value_t)]
    list_strategy: Strategy,
    /// auto uses protobuf for built-in kinds
    #[arg(long, global = true, value_enum, default_value_t)]
    encoding: Encoding,
    /// Log phases and timings; twice, every failed request too
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub(crate) verbose: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(crate) enum Format {
    #[default]
    Table,
    Json,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum Strategy {
    #[default]
    Auto,
    Paged,
    Whole,
    Streaming,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
enum Encoding {
    #[default]
    Auto,
    Json,
}

impl Common {
    pub(crate) fn timeout(&self) -> Option<Duration> {
        Some(self.timeout).filter(|timeout| !timeout.is_zero())
    }

    pub(crate) fn check_namespaces(&self) -> Result<(), Failure> {
        if !self.namespaces.is_empty() && (self.all_namespaces || !self.fallback_namespaces.is_empty()) {
            return Err(Failure::usage("-n contradicts -A and --fallback-namespaces; give only one"));
        }
        Ok(())
    }

    pub(crate) fn names_no_namespace(&self) -> bool {
        self.namespaces.is_empty() && self.fallback_namespaces.is_empty()
    }

    pub(crate) fn list_options(&self) -> ListOptions {
        let mut options = ListOptions::default();
        options.strategy = match self.list_strategy {
            Strategy::Auto if self.page_size.is_some() => ListStrategy::Paged,
            Strategy::Auto => ListStrategy::Auto,
            Strategy::Paged => ListStrategy::Paged,
            Strategy::Whole => ListStrategy::Whole,
            Strategy::Streaming => ListStrategy::Streaming,
        };
        options.protobuf = self.encoding == Encoding::Auto;
        options.page_size = self.page_size.unwrap_or(options.page_size);
        options.stall_timeout = self.stall_timeout.unwrap_or(options.stall_timeout);
        options.watch_timeout = self.watch_timeout.unwrap_or(options.watch_timeout);
        options.forbidden_grace = self.forbidden_grace.unwrap_or(options.forbidden_grace);
        options
    }
}

trait KubectlFlag {
    /// A flag that can also be written `--flag=true` or `--flag=false`, as scripts do for kubectl.
    fn kubectl_flag(self, is_on: bool) -> Self;
}

impl KubectlFlag for Arg {
    fn kubectl_flag(self, is_on: bool) -> Self {
        self.num_args(0..=usize::from(is_on))
            .require_equals(true)
            .default_missing_value("true")
            .value_name("BOOL")
            .hide_possible_values(true)
    }
}

fn parse_positive(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| error.to_string())?;
    if duration.is_zero() {
        Err("no request could ever succeed; write a duration above 0".into())
    } else {
        Ok(duration)
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text).parse::<u16>();
    port.map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse())
        .map_err(|_| "write a port, or an address such as 127.0.0.1:8080")
}

fn parse_shard(text: &str) -> Result<Shard, String> {
    let numbers = text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
    let (index, count) = numbers.ok_or("write two numbers, such as 0/4 for the first of four")?;
    Shard::new(index, count, ShardBy::Uid).map_err(|error| error.to_string())
}
