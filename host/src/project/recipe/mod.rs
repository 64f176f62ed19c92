//! How each language's tools make a component.

mod go;
mod prerequisite;
mod rust;
mod script;
mod workshop;

use std::path::Path;

use anyhow::Result;

use self::workshop::Workshop;
use super::Language;

/// Dropping the future ends the tools.
pub(super) async fn compile(language: Language, project: &Path) -> Result<Vec<u8>> {
    let workshop = Workshop::new(project)?;
    match language {
        Language::Rust => rust::compile(&workshop).await,
        Language::Go => go::compile(&workshop).await,
        Language::Python => script::compile_python(&workshop).await,
        Language::Js => script::compile_js(&workshop).await,
    }
}
