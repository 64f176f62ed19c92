//! Lists objects in pages, whose size suits the objects and their number.

use kubegraft_api::model::{Object, Outline, Query};
use kubegraft_common::memory::{Claim, budget};
use serde::Deserialize;

use super::{Client, Error, Request, Resource};

pub const PAGE_SIZE: usize = 500;
/// etcd counts all the remaining keys for each page, so pages of one size would take quadratic time.
const MOST_PAGES: usize = 20;
/// Pages grow to this size, or to half of the largest reply if that is less. That leaves room for objects that are
/// larger than those of the first page.
const GROWN_PAGE_BYTES: u64 = 16 << 20;

/// Part of a list.
pub struct ListPage {
    pub items: Vec<Object>,
    /// The resourceVersion of the whole list.
    pub version: String,
    pub next: Option<String>,
    /// The number of objects that would suit each later page.
    suggested_limit: usize,
    /// The length of the reply.
    bytes: usize,
}

#[doc(hidden)]
impl Client {
    /// Gets one page of at most `limit` objects, and lowers `limit` if they would not fit in a reply.
    pub async fn list(&self, resource: &Resource, request: &Request, limit: &mut usize) -> Result<ListPage, Error> {
        self.list_expecting(resource, request, limit, 0).await
    }

    /// The memory for a reply of `expected` bytes is waited for first. It counts against the call that this is part of,
    /// or else against the budget's share for lists.
    async fn list_expecting(
        &self,
        resource: &Resource,
        request: &Request,
        limit: &mut usize,
        expected: usize,
    ) -> Result<ListPage, Error> {
        #[derive(Deserialize)]
        struct List<'a> {
            metadata: ListMeta,
            /// It may be null but not missing, or a Status would pass for an empty list.
            #[serde(borrow, deserialize_with = "Option::deserialize")]
            items: Option<Vec<Outline<'a>>>,
        }

        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct ListMeta {
            resource_version: String,
            #[serde(rename = "continue")]
            next: Option<String>,
            /// The API server omits this for a list with a selector.
            remaining_item_count: Option<i64>,
        }

        let mut hold = Claim::current().unwrap_or_else(|| budget().claim_for_list()).hold();
        let largest = budget().page_bytes();
        let reply = loop {
            let request = request.clone().param("limit", *limit);
            match self.get_counted(resource, &request, &mut hold, expected as u64, largest).await {
                Err(error) if error.code == 413 && *limit > 1 => *limit = limit.div_ceil(8),
                reply => break reply?,
            }
        };
        let List { metadata, items } = serde_json::from_slice(&reply).map_err(|_| {
            Error::unanswered(format_args!("{} sent a malformed list of {}", self.server(), resource.plural))
        })?;
        let items = items.unwrap_or_default();
        let remaining = metadata.remaining_item_count.and_then(|count| count.try_into().ok()).unwrap_or(0);
        Ok(ListPage {
            items: items
                .iter()
                .filter_map(|item| resource.parse_or_report(item, request.keeps_managed_fields))
                .collect(),
            version: metadata.resource_version,
            next: metadata.next.filter(|next| !next.is_empty()),
            suggested_limit: suggest_limit(remaining, items.len(), reply.len(), GROWN_PAGE_BYTES.min(largest / 2)),
            bytes: reply.len(),
        })
    }

    /// Returns the resourceVersion that the cluster has reached, if it is a number. This needs only the right to list
    /// `query`.
    pub(crate) async fn current_version(&self, resource: &Resource, query: &Query) -> Result<Option<u64>, Error> {
        // With a selector, the API server would read on until it found a match.
        let request = Request::select(resource, &query.without_selectors())?.metadata_list_only(true);
        Ok(self.list(resource, &request, &mut 1).await?.version.parse().ok())
    }

    /// Hands over each page as it comes, and returns the resourceVersion of the whole list.
    pub(crate) async fn list_pages(
        &self,
        resource: &Resource,
        request: &Request,
        mut take: impl FnMut(Vec<Object>) -> Result<(), Error>,
    ) -> Result<String, Error> {
        let mut limit = PAGE_SIZE;
        let mut page = self.list(resource, request, &mut limit).await?;
        limit = later_limit(request, limit, page.suggested_limit);
        loop {
            take(page.items)?;
            let Some(next) = page.next else { return Ok(page.version) };
            let request = request.clone().param("continue", next);
            page = match self.list_expecting(resource, &request, &mut limit, page.bytes).await {
                // It may be more than the server can load in time, and a new list would grow to it again.
                Err(error) if limit > PAGE_SIZE && error.is_inconclusive() => {
                    limit = PAGE_SIZE;
                    self.list(resource, &request, &mut limit).await?
                }
                page => page?,
            };
        }
    }

    /// Gets every page of a list.
    pub async fn list_all(&self, resource: &Resource, request: &Request) -> Result<Vec<Object>, Error> {
        let mut objects = Vec::new();
        let take = |page| {
            objects.extend(page);
            Ok(())
        };
        self.list_pages(resource, request, take).await?;
        Ok(objects)
    }
}

/// Pages grow only after the first, and only if that fitted, so a size that proves too large is not
/// tried again. Metadata says nothing of the size of the objects that the server has to load.
fn later_limit(request: &Request, first: usize, suggested: usize) -> usize {
    if first == PAGE_SIZE && !request.is_metadata_list() { first.max(suggested) } else { first }
}

/// Suggests a page size for `remaining` objects, given a page of `count` objects that took `bytes`.
fn suggest_limit(remaining: usize, count: usize, bytes: usize, most_bytes: u64) -> usize {
    let bytes_each = bytes.div_ceil(count.max(1)).max(1);
    remaining.div_ceil(MOST_PAGES).min(most_bytes as usize / bytes_each)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_times_the_objects_take_no_more_pages() {
        assert_eq!(suggest_limit(10_000, 500, 500 * 2000, GROWN_PAGE_BYTES), 500);
        assert_eq!(suggest_limit(100_000, 500, 500 * 2000, GROWN_PAGE_BYTES), 5000);
    }

    #[test]
    fn pages_of_large_objects_do_not_grow_past_their_size_limit() {
        assert_eq!(suggest_limit(100_000, 500, 500 * 16_384, GROWN_PAGE_BYTES), 1024);
        assert_eq!(suggest_limit(usize::MAX, 500, 500 * 16_384, GROWN_PAGE_BYTES), 1024);
    }

    #[test]
    fn pages_grow_only_if_the_first_fitted_and_held_whole_objects() {
        let request = Request::get("/api/v1/secrets");
        assert_eq!(later_limit(&request, PAGE_SIZE, 5000), 5000);
        assert_eq!(later_limit(&request, PAGE_SIZE, 10), PAGE_SIZE);
        assert_eq!(later_limit(&request, 63, 5000), 63);
        assert_eq!(later_limit(&request.metadata_list_only(true), PAGE_SIZE, 5000), PAGE_SIZE);
    }

    #[test]
    fn an_empty_page_suggests_nothing() {
        assert_eq!(suggest_limit(0, 0, 0, GROWN_PAGE_BYTES), 0);
    }
}
