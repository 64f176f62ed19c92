//! Loads a module from its bytes, by way of the cache or the compiler.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use kubegraft_api::{interface::Info, model::digest_of};
use kubegraft_common::file;
use tokio::sync::Semaphore;
use wasmtime::component::Component;

use super::{Code, Instances, Loaded, Module, validate};
use crate::{Engine, compiler::invalid, engine::Shared};

/// The host is busy if it begins this many calls within [`BUSY_WINDOW`].
const BUSY_CALLS: u64 = 4;
const BUSY_WINDOW: Duration = Duration::from_millis(100);

impl Engine {
    /// Compiles a component, checks that it is a plugin which this host can run, and calls `info`.
    pub async fn load(&self, bytes: Vec<u8>) -> Result<Module> {
        validate::check_bytes(&bytes)?;
        let bytes = Bytes::from(bytes);
        let hashed = bytes.clone();
        let digest = self.blocking(move |_| digest_of(&hashed)).await?;
        let component = match self.cached(&digest).await? {
            Some(component) => component,
            None => self.compile(&bytes, &digest).await?,
        };
        let sandbox = self.clone();
        let name = digest.clone();
        let link = move |shared: &Shared| {
            shared.keep_modules_in.iter().for_each(|folder| keep(folder, &name, &bytes));
            Code::link(sandbox, &component)
        };
        let code = self.blocking(link).await??;
        let info = code.info().await?;
        let info = self.blocking(move |_| Info::parse(&info)).await?.context("what its `info` returns is invalid")?;
        Ok(Module { loaded: Arc::new(Loaded { digest, info, code }), instances: Instances::default() })
    }

    async fn cached(&self, digest: &str) -> Result<Option<Component>> {
        let name = digest.to_owned();
        let found = self.blocking(move |shared| shared.cache.as_ref()?.load(&shared.engine, &name).ok()).await?;
        Ok(found.inspect(|_| tracing::debug!(digest, "found compiled code in the cache")))
    }

    async fn compile(&self, bytes: &Bytes, digest: &str) -> Result<Component> {
        let turn = self.0.turn_to_compile(digest);
        let _turn = turn.acquire().await?;
        let _permit = self.0.compilations.acquire().await?;
        // Another task may have compiled the same module while this one waited.
        if let Some(component) = self.cached(digest).await? {
            return Ok(component);
        }
        let (code, claim) = match &self.0.compiler {
            Some(compiler) => {
                let (code, claim) = compiler.compile(bytes, self.0.layout, || self.0.until_busy()).await?;
                (code, Some(claim))
            }
            None => {
                let bytes = bytes.clone();
                let compiled = self.blocking(move |shared| shared.engine.precompile_component(&bytes)).await?;
                (compiled.map_err(|error| invalid(error.root_cause()))?, None)
            }
        };
        let digest = digest.to_owned();
        let component = self.blocking(move |shared| shared.deserialize(&code, &digest)).await?;
        drop(claim);
        component
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(&Shared) -> T + Send + 'static) -> Result<T> {
        let shared = self.0.clone();
        let span = tracing::Span::current();
        tokio::task::spawn_blocking(move || span.in_scope(|| work(&shared))).await.context("loading it crashed")
    }
}

impl Shared {
    fn turn_to_compile(&self, digest: &str) -> Arc<Semaphore> {
        let mut compiling = self.compiling.lock();
        compiling.retain(|_, turn| turn.strong_count() > 0);
        let turn = compiling.get(digest).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(Semaphore::new(1)));
        compiling.insert(digest.to_owned(), Arc::downgrade(&turn));
        turn
    }

    /// Returns once plugins are seen to be called steadily.
    async fn until_busy(&self) {
        loop {
            let before = self.calls_begun.load(Relaxed);
            tokio::time::sleep(BUSY_WINDOW).await;
            if self.calls_begun.load(Relaxed) - before >= BUSY_CALLS {
                return;
            }
        }
    }

    /// Loads code that has just been compiled. If it can be cached, it is mapped from the cache.
    fn deserialize(&self, code: &[u8], digest: &str) -> Result<Component> {
        if let Some(cache) = &self.cache {
            match cache.store(digest, code).and_then(|()| cache.load(&self.engine, digest)) {
                Ok(component) => return Ok(component),
                Err(error) => tracing::warn!(error = format!("{error:#}"), "cannot cache compiled code"),
            }
        }
        #[expect(unsafe_code, reason = "wasmtime can't verify native code")]
        // SAFETY: it is all that `precompile_component` returned, here or in a child that ran the
        // program which the embedder named, and that ended with success. wasmtime checks that it
        // was made by the same version with the same settings.
        let component = unsafe { Component::deserialize(&self.engine, code) }?;
        Ok(component)
    }
}

/// Returns the path of the module with this digest. No digest can lead out of the folder.
pub fn kept_module(folder: &Path, digest: &str) -> PathBuf {
    folder.join(format!("{}.wasm", digest.replace(|c: char| !c.is_ascii_alphanumeric(), "-")))
}

/// Keeps a copy of a module, so that a trace can be replayed after its build is gone.
fn keep(folder: &Path, digest: &str, bytes: &[u8]) {
    let path = kept_module(folder, digest);
    if !path.exists()
        && let Err(error) = file::replace(&path, &[bytes], file::PRIVATE)
    {
        tracing::warn!(%error, "cannot keep a copy of the module in {}", folder.display());
    }
}
