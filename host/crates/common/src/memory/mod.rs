//! The one memory budget of the process, and its shares.
//!
//! Work that ends, such as a call, has a [`Claim`] and waits when there is no room. What is kept for an unknown time,
//! such as `state`, has an [`Allocation`] and is refused instead. The two have separate shares, since nothing can wait
//! for memory that may never be given back.

mod cgroup;
mod claim;
mod kept;
mod ledger;
mod pool;
mod system;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak},
};

use anyhow::{Result, ensure};
use kubegraft_api::interface::ByteSize;
use parking_lot::Mutex;

pub use self::{
    claim::{Claim, Closing, Exhausted, Hold},
    kept::Allocation,
    pool::Idle,
    system::{anonymous_bytes, trim_allocator, tune_allocator},
};
use self::{kept::Kept, pool::Pool};

const MIB: u64 = 1 << 20;
/// This is the chart's limit. It leaves room to compile an operator that is written on controller-runtime.
const DEFAULT: ByteSize = ByteSize(4096 * MIB);
const SMALLEST: ByteSize = ByteSize(128 * MIB);
/// This is enough for one call that fills the default limit.
const LEFT_BY_COMPILER: u64 = 72 * MIB;

static BUDGET: OnceLock<Budget> = OnceLock::new();

/// The budget of this process. Unless one has been set, it is the limit of the process's cgroup, or else 4Gi.
pub fn budget() -> &'static Budget {
    BUDGET.get_or_init(|| Budget::new(cgroup::limit().unwrap_or(DEFAULT.0)))
}

/// Sets how much memory kubegraft may use in this process, with its children. The default is the limit of the
/// process's cgroup, or else 4Gi. A program that needs much memory of its own should set less.
///
/// It fails once anything else of kubegraft's has been used, and for a size under 128Mi or over the cgroup's limit.
pub fn set_budget(size: ByteSize) -> Result<()> {
    ensure!(size >= SMALLEST, "a memory budget of {size} is too small to run anything; give at least {SMALLEST}");
    if let Some(limit) = cgroup::limit().map(ByteSize) {
        ensure!(size <= limit, "a memory budget of {size} is over this process's limit of {limit}; give at most that");
    }
    let limit = ByteSize(BUDGET.get_or_init(|| Budget::new(size.0)).limit);
    ensure!(limit == size, "a memory budget of {limit} is in use already; set the budget before anything else");
    Ok(())
}

/// Rounds down to whole mebibytes, for a message.
pub fn rounded(bytes: u64) -> ByteSize {
    ByteSize(bytes / MIB * MIB)
}

/// What memory is drawn for.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Use {
    Calls,
    Handlers,
    IdleInstances,
    State,
    Routes,
    Listeners,
    History,
    Compiler,
    Lists,
}

impl Use {
    const OF_PLUGINS: [Self; 6] =
        [Self::Calls, Self::Handlers, Self::IdleInstances, Self::State, Self::Routes, Self::Listeners];

    pub fn label(self) -> &'static str {
        match self {
            Self::Calls => "calls",
            Self::Handlers => "handlers",
            Self::IdleInstances => "idle_instances",
            Self::State => "state",
            Self::Routes => "routes",
            Self::Listeners => "listeners",
            Self::History => "history",
            Self::Compiler => "compiler",
            Self::Lists => "lists",
        }
    }
}

/// A plugin's name, or `None` for the host itself.
type Owner = Option<Arc<str>>;

/// What is drawn on a budget at one moment.
#[derive(Debug, Default)]
pub struct Usage {
    pub bytes: BTreeMap<(Owner, Use), u64>,
    /// How many claims wait.
    pub waiting: BTreeMap<Owner, u64>,
}

pub struct Budget {
    limit: u64,
    /// For calls, their helm processes, and the compiler.
    work: Arc<Pool>,
    /// For the pages that informers list. They have a share of their own, so that no call can hold up a watch.
    lists: Arc<Pool>,
    kept: Arc<Kept>,
    /// The plugins that have an account.
    plugins: Mutex<Vec<Weak<str>>>,
}

impl Budget {
    /// A budget apart from the process's, for tests.
    pub fn new(limit: u64) -> Self {
        let limit = limit.max(SMALLEST.0);
        // This is for what nothing counts: code, threads, connections, and memory that the allocator has yet to return.
        let headroom = (16 * MIB + limit / 8).min(64 * MIB + limit / 32);
        let lists = page_bytes(limit) / 2 * 5;
        let kept = limit / 64 * 5;
        Self {
            limit,
            work: Pool::new(limit - cache_share(limit) - headroom - lists - kept),
            lists: Pool::new(lists),
            kept: Kept::new(kept),
            plugins: Mutex::default(),
        }
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// What all informers together may hold.
    pub fn cache_share(&self) -> u64 {
        cache_share(self.limit)
    }

    /// What all [`Allocation`]s together may hold.
    pub fn kept_share(&self) -> u64 {
        self.kept.capacity
    }

    /// The size of the largest reply to a list. Other buffers are multiples of it.
    pub fn page_bytes(&self) -> u64 {
        page_bytes(self.limit)
    }

    /// The largest `limits.memory` that leaves the host some room to serve the call.
    pub fn largest_instance(&self) -> u64 {
        rounded(largest_call(&self.work) - self.page_bytes()).0
    }

    /// The most that one compiler may take. Calls go on in the rest.
    pub fn largest_compilation(&self) -> u64 {
        rounded(self.work.capacity - LEFT_BY_COMPILER.min(self.work.capacity / 3)).0
    }

    pub fn account(&self, plugin: &str) -> Account {
        let name = Arc::<str>::from(plugin);
        let mut plugins = self.plugins.lock();
        plugins.retain(|plugin| plugin.strong_count() > 0);
        plugins.push(Arc::downgrade(&name));
        Account { owner: Some(name), ..self.host_account() }
    }

    /// For what belongs to no plugin. Each of its claims takes turns as if it were a plugin of its own.
    pub fn host_account(&self) -> Account {
        Account { owner: None, work: self.work.clone(), kept: self.kept.clone() }
    }

    pub fn claim_for_compiler(&self, bytes: u64) -> Claim {
        Claim::new(self.work.clone(), None, Use::Compiler, bytes.min(self.largest_compilation()))
    }

    /// It has room for a reply, and for the objects that are parsed from it.
    pub fn claim_for_list(&self) -> Claim {
        Claim::new(self.lists.clone(), None, Use::Lists, 2 * self.page_bytes())
    }

    pub fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        for plugin in self.plugins.lock().iter().filter_map(Weak::upgrade) {
            usage.bytes.extend(Use::OF_PLUGINS.map(|purpose| ((Some(plugin.clone()), purpose), 0)));
            usage.waiting.insert(Some(plugin), 0);
        }
        self.work.report(&mut usage);
        self.lists.report(&mut usage);
        self.kept.report(&mut usage);
        usage
    }
}

fn cache_share(limit: u64) -> u64 {
    limit / 3
}

fn page_bytes(limit: u64) -> u64 {
    (limit / 64).clamp(4 * MIB, 32 * MIB)
}

/// Room is kept for a call to reach its limit. So if that were the whole share, no other call could run beside it.
fn largest_call(work: &Pool) -> u64 {
    work.capacity / 4 * 3
}

/// Whose memory it is. Accounts of the same name are treated as one.
#[derive(Clone)]
pub struct Account {
    owner: Owner,
    work: Arc<Pool>,
    kept: Arc<Kept>,
}

impl Account {
    /// A claim for a call that needs at most `limit`, or else as much as any call can have.
    pub fn claim(&self, limit: u64) -> Claim {
        Claim::new(self.work.clone(), self.owner.clone(), Use::Calls, limit.min(largest_call(&self.work)))
    }

    /// The same for a listener's handler. Handlers have a line of their own, since the plugin's other calls may be
    /// waiting for them, as a write does for its admission webhook.
    pub fn claim_for_handler(&self, limit: u64) -> Claim {
        Claim::new(self.work.clone(), self.owner.clone(), Use::Handlers, limit.min(largest_call(&self.work)))
    }

    /// An allocation of nothing yet.
    pub fn allocation(&self, purpose: Use) -> Allocation {
        Allocation::new(self.kept.clone(), self.owner.clone(), purpose)
    }

    /// Returns `None` if there is no room.
    pub fn allocate(&self, purpose: Use, bytes: usize) -> Option<Allocation> {
        let mut allocation = self.allocation(purpose);
        allocation.try_resize(bytes).then_some(allocation)
    }
}
