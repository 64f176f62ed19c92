//! Hands a list to a plugin in pages that fit in its memory.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    vec,
};

use kubegraft_api::{Error, interface::ByteSize, model::Object};
use kubegraft_common::memory::budget;
use kubegraft_informer::client::ClusterKindId;

/// A page ends early once it is this large.
const PAGE_BYTES: usize = 4 << 20;
/// A plugin holds a page several times over while it decodes it, beside its language's runtime.
const PAGES_IN_MEMORY: u64 = 16;
/// What to ask the API server for at once, when the size of the objects is known. A small memory budget lowers it.
const LIVE_REPLY_BYTES: usize = 16 << 20;
const MAX_OPEN_LISTS: usize = 16;
/// Unfinished lists may hold this many of the largest replies. Objects from the cache cost nothing to hold.
const MAX_HELD_REPLIES: usize = 2;
/// Sets our `continue` tokens apart from the API server's, which are base64.
const OWN_TOKEN: &str = "cached:";

/// Part of a list.
pub struct Page {
    pub items: Vec<Vec<u8>>,
    pub next: Option<String>,
}

/// How to cut a page.
#[derive(Clone, Copy)]
pub(super) struct PageSize {
    pub items: usize,
    pub bytes: usize,
    pub metadata_only: bool,
}

impl PageSize {
    pub fn new(items: usize, memory: ByteSize, metadata_only: bool) -> Self {
        Self { items, bytes: page_bytes(memory), metadata_only }
    }
}

/// A page for a call of this much memory ends with the object that passes this size.
pub(crate) fn page_bytes(memory: ByteSize) -> usize {
    PAGE_BYTES.min((memory.0 / PAGES_IN_MEMORY) as usize)
}

/// Objects that the plugin has yet to be given.
pub(super) struct Unread {
    objects: vec::IntoIter<Arc<Object>>,
    /// The API server's token for what follows them.
    next: Option<String>,
    held_bytes: usize,
    given_bytes: usize,
}

impl Unread {
    pub fn cached(objects: Vec<Arc<Object>>) -> Self {
        Self { objects: objects.into_iter(), next: None, held_bytes: 0, given_bytes: 0 }
    }

    pub fn live(objects: Vec<Object>, next: Option<String>) -> Self {
        let held_bytes = objects.iter().map(Object::size).sum();
        Self { next, held_bytes, ..Self::cached(objects.into_iter().map(Arc::new).collect()) }
    }
}

/// One call's half-read lists, so that all pages of one show the same moment.
#[derive(Default)]
pub struct OpenLists {
    unread: BTreeMap<u64, Unread>,
    opened: u64,
    /// How many objects of a kind made a reply of a good size.
    live_limits: HashMap<(ClusterKindId, bool), usize>,
}

impl OpenLists {
    pub(super) fn held_bytes(&self) -> usize {
        self.unread.values().map(|list| list.held_bytes).sum()
    }

    /// None if the token is the API server's.
    pub(super) fn resume(&mut self, token: &str) -> Option<Result<Unread, Error>> {
        let expired =
            || Error::new(410, "Expired", "this `continue` token was used before or is from another call; list again");
        let id = token.strip_prefix(OWN_TOKEN)?;
        Some(id.parse().ok().and_then(|id| self.unread.remove(&id)).ok_or_else(expired))
    }

    /// Has at least one object, if any are left.
    pub(super) fn page(&mut self, mut unread: Unread, size: PageSize) -> Page {
        let mut items = Vec::new();
        let mut bytes = 0;
        while items.len() < size.items
            && bytes <= size.bytes
            && let Some(object) = unread.objects.next()
        {
            let json = object.to_plugins_json(size.metadata_only);
            bytes += json.len();
            unread.held_bytes = unread.held_bytes.saturating_sub(object.size());
            items.push(json);
        }
        if unread.objects.len() == 0 {
            return Page { items, next: unread.next };
        }
        let most = MAX_HELD_REPLIES * budget().page_bytes() as usize;
        while !self.unread.is_empty() && self.held_bytes() + unread.held_bytes > most {
            self.unread.pop_first();
        }
        // A list that was left after its first few items is less likely to be wanted than one being walked.
        if self.unread.len() >= MAX_OPEN_LISTS {
            let least_read = self.unread.iter().min_by_key(|(_, list)| list.given_bytes).map(|(id, _)| *id);
            self.unread.retain(|id, _| Some(*id) != least_read);
        }
        unread.given_bytes += bytes;
        self.opened += 1;
        self.unread.insert(self.opened, unread);
        Page { items, next: Some(format!("{OWN_TOKEN}{}", self.opened)) }
    }

    /// How many objects to ask the API server for. It cannot be asked for a number of bytes.
    pub(super) fn live_limit(&self, kind_id: ClusterKindId, size: PageSize) -> usize {
        self.live_limits.get(&(kind_id, size.metadata_only)).map_or(size.items, |limit| size.items.min(*limit))
    }

    /// Learns the size of a kind's objects from a reply.
    pub(super) fn measure(&mut self, kind_id: ClusterKindId, size: PageSize, reply: &[Object]) {
        if let Some(mean) = reply.iter().map(Object::size).sum::<usize>().checked_div(reply.len()) {
            let bytes = LIVE_REPLY_BYTES.min(budget().page_bytes() as usize / 2);
            self.live_limits.insert((kind_id, size.metadata_only), bytes.div_ceil(mean));
        }
    }
}
