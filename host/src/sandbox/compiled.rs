//! Keeps compiled code on disk, from where it is mapped rather than read.

use std::{
    fs::{self, DirBuilder, File},
    hash::{Hash, Hasher},
    io::{Read, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt},
    },
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use wasmtime::{Engine, component::Component};

/// Past this, the files that were used longest ago are removed.
const MAX_BYTES: u64 = 1 << 30;
/// Each file ends in the SHA-256 of the rest.
const CHECKSUM_BYTES: u64 = 32;

pub(super) struct CompileCache {
    dir: PathBuf,
    /// Differs between engines that can't run each other's code.
    engine_id: u64,
}

impl CompileCache {
    /// The files are native code, so a folder that another user can write to is refused.
    pub fn open(parent: &Path, engine: &Engine) -> Result<Self> {
        let dir = parent.join("compiled");
        let open = || {
            fs::create_dir_all(parent)?;
            DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            ensure!(is_private(&fs::metadata(&dir)?), "another user can write to it");
            Ok(())
        };
        open().with_context(|| format!("cannot use {}; choose another --cache-dir", dir.display()))?;
        let mut hasher = std::hash::DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Ok(Self { dir, engine_id: hasher.finish() })
    }

    /// Fails if the entry is absent or damaged.
    pub fn load(&self, engine: &Engine, digest: &str) -> Result<Component> {
        let file = File::open(self.path(digest))?;
        ensure!(is_private(&file.metadata()?) && has_valid_checksum(&file)?, "the cached code is damaged");
        let _ = file.set_modified(SystemTime::now());
        #[expect(unsafe_code, reason = "wasmtime can't verify native code")]
        // SAFETY: only this user can write the file, and its checksum shows that it is exactly what
        // `store` got from `precompile_component`. Going by descriptor maps the very file that was
        // checked. Entries are replaced by renaming, never in place, so the mapping stays intact.
        let component = unsafe { Component::deserialize_file(engine, format!("/dev/fd/{}", file.as_raw_fd())) }?;
        Ok(component)
    }

    pub fn store(&self, digest: &str, code: &[u8]) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.dir)?;
        file.write_all(code)?;
        file.write_all(&Sha256::digest(code))?;
        file.persist(self.path(digest))?;
        self.evict(MAX_BYTES)
    }

    fn evict(&self, limit: u64) -> Result<()> {
        let entries =
            fs::read_dir(&self.dir)?.flatten().filter_map(|entry| Some((entry.metadata().ok()?, entry.path())));
        let mut entries: Vec<_> = entries.collect();
        entries.sort_by_key(|(metadata, _)| std::cmp::Reverse(metadata.modified().ok()));
        let mut total = 0;
        for (metadata, path) in entries {
            total += metadata.len();
            if total > limit {
                // Another host may have got there first.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn path(&self, digest: &str) -> PathBuf {
        self.dir.join(format!("{}-{:016x}", digest.replace(':', "-"), self.engine_id))
    }
}

fn is_private(metadata: &fs::Metadata) -> bool {
    metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0
}

fn has_valid_checksum(file: &File) -> Result<bool> {
    let mut code = file.take(file.metadata()?.len().saturating_sub(CHECKSUM_BYTES));
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 << 10]);
    while let read @ 1.. = code.read(&mut buffer)? {
        hasher.update(&buffer[..read]);
    }
    let mut checksum = Vec::new();
    code.into_inner().read_to_end(&mut checksum)?;
    Ok(checksum == hasher.finalize()[..])
}

#[cfg(test)]
mod tests {
    use std::{os::unix::fs::PermissionsExt, time::Duration};

    use super::*;

    const EMPTY_COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";

    #[test]
    fn only_intact_code_is_loaded() {
        let (dir, engine) = (tempfile::tempdir().unwrap(), Engine::default());
        let cache = CompileCache::open(dir.path(), &engine).unwrap();
        cache.store("a", &engine.precompile_component(EMPTY_COMPONENT).unwrap()).unwrap();
        cache.load(&engine, "a").unwrap();

        let mut bytes = fs::read(cache.path("a")).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(cache.path("a"), bytes).unwrap();
        assert_eq!(cache.load(&engine, "a").err().unwrap().to_string(), "the cached code is damaged");
    }

    #[test]
    fn a_folder_that_others_can_write_to_is_refused() {
        let (dir, engine) = (tempfile::tempdir().unwrap(), Engine::default());
        let cache = CompileCache::open(dir.path(), &engine).unwrap();
        fs::set_permissions(&cache.dir, fs::Permissions::from_mode(0o777)).unwrap();
        let error = CompileCache::open(dir.path(), &engine).err().unwrap();
        assert_eq!(error.root_cause().to_string(), "another user can write to it");
    }

    #[test]
    fn the_entry_used_longest_ago_goes_first() {
        let dir = tempfile::tempdir().unwrap();
        let cache = CompileCache::open(dir.path(), &Engine::default()).unwrap();
        for (digest, age) in [("new", 1), ("old", 3), ("middling", 2)] {
            cache.store(digest, b"").unwrap();
            File::open(cache.path(digest)).unwrap().set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
        }
        cache.evict(2 * CHECKSUM_BYTES).unwrap();
        assert_eq!(["new", "middling", "old"].map(|digest| cache.path(digest).exists()), [true, true, false]);
    }
}
