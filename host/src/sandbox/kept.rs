//! Copies of the modules that were loaded, so that a trace can be replayed after its build is gone.

use std::path::{Path, PathBuf};

use crate::file;

/// Where a folder holds the module with this digest. Whatever the digest is, that is in the folder.
pub(crate) fn kept_module(folder: &Path, digest: &str) -> PathBuf {
    folder.join(format!("{}.wasm", digest.replace(|c: char| !c.is_ascii_alphanumeric(), "-")))
}

pub(super) fn keep(folder: &Path, digest: &str, bytes: &[u8]) {
    let path = kept_module(folder, digest);
    if !path.exists()
        && let Err(error) = file::replace(&path, &[bytes], file::PRIVATE)
    {
        tracing::warn!(%error, "cannot keep a copy of the module in {}", folder.display());
    }
}
