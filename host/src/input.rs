//! Reading a file that a user names, which may be endless.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use tokio::io::AsyncReadExt;

use crate::interface::Size;

pub(crate) async fn read_at_most(path: &Path, limit: Size) -> Result<Vec<u8>> {
    let file = match tokio::fs::File::open(path).await {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => bail!("there is no such file; check the path"),
        file => file?,
    };
    let metadata = file.metadata().await?;
    ensure!(!metadata.is_dir(), "it is a folder; give a file");
    let mut bytes = Vec::new();
    // A pipe has no size to go by.
    if metadata.len() <= limit.0 {
        file.take(limit.0 + 1).read_to_end(&mut bytes).await?;
    }
    ensure!(metadata.len().max(bytes.len() as u64) <= limit.0, "it is over the limit of {limit}; make it smaller");
    Ok(bytes)
}
