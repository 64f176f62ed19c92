//! Notices when files change, however they are replaced.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

/// A file that stays as it is for this long is taken to be completely written.
const SETTLE: Duration = Duration::from_millis(50);
/// Catches what notifications miss: a folder that was re-created, a symlink's target, a network mount.
const POLL: Duration = Duration::from_secs(1);

/// Hints that something may have changed in some folders. One serves any number of files.
pub(crate) struct Notifier {
    hints: watch::Sender<()>,
    _watcher: Option<RecommendedWatcher>,
}

impl Notifier {
    /// Where notifications are not to be had, polling alone finds the changes.
    pub fn new<'a>(files: impl Iterator<Item = &'a Path>) -> Self {
        let hints = watch::Sender::new(());
        let sender = hints.clone();
        let hint = move |event: notify::Result<notify::Event>| {
            if !event.is_ok_and(|event| event.kind.is_access()) {
                sender.send_replace(());
            }
        };
        let mut watcher = notify::recommended_watcher(hint).ok();
        // The folder, because a build replaces the file.
        for folder in files.filter_map(|file| Some(std::path::absolute(file).ok()?.parent()?.to_owned())) {
            let _ = watcher.as_mut().map(|watcher| watcher.watch(&folder, RecursiveMode::NonRecursive));
        }
        Self { hints, _watcher: watcher }
    }

    pub fn follow(&self, files: Vec<PathBuf>) -> Changes {
        self.follow_listing(move || files.clone())
    }

    /// Follows whichever files `list` gives each time, so one that appears or goes is a change too.
    pub fn follow_listing(&self, list: impl Fn() -> Vec<PathBuf> + Send + Sync + 'static) -> Changes {
        Changes { seen: stamps(&list()), list: Box::new(list), hints: self.hints.subscribe() }
    }
}

/// The changes to a set of files.
pub(crate) struct Changes {
    list: Box<dyn Fn() -> Vec<PathBuf> + Send + Sync>,
    seen: Vec<Option<Stamp>>,
    hints: watch::Receiver<()>,
}

impl Changes {
    /// Waits until the files differ from when this last returned, and have stopped changing.
    pub async fn next(&mut self) {
        loop {
            let now = stamps(&(self.list)());
            if now == self.seen {
                let _ = timeout(POLL, self.hints.changed()).await;
                continue;
            }
            sleep(SETTLE).await;
            if stamps(&(self.list)()) == now {
                self.seen = now;
                return;
            }
        }
    }
}

/// The inode, the size and the time of the last change, which a copy can't preserve.
type Stamp = (u64, u64, i64, i64);

fn stamps(files: &[PathBuf]) -> Vec<Option<Stamp>> {
    files
        .iter()
        .map(|file| file.metadata().ok().map(|meta| (meta.ino(), meta.size(), meta.ctime(), meta.ctime_nsec())))
        .collect()
}
