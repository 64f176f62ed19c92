//! A plugin's source folder: making one from a template, and building it with its language's own tools.

#![allow(missing_docs, reason = "only kubegraft's own crates use this one")]

mod build;
mod name;
mod operator;
mod scaffold;
mod sources;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

pub use self::{name::Name, operator::Layout, scaffold::scaffold};

pub const OUTPUT_FOLDER: &str = "dist";

/// A language that has an SDK.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "golang")]
    Go,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
}

impl Language {
    /// The file whose presence shows that a folder is a project in this language.
    fn marker(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Go => "go.mod",
            Self::Python => "pyproject.toml",
            Self::Js => "package.json",
        }
    }
}

#[derive(Clone)]
pub struct Project {
    /// The path is absolute, since tools are run inside it.
    dir: PathBuf,
    language: Language,
    /// It is set for an operator that is written on controller-runtime.
    layout: Option<Layout>,
}

impl Project {
    /// The project in `dir`. `language` chooses one if the folder has the files of several languages.
    pub fn open(dir: &Path, language: Option<Language>) -> Result<Self> {
        ensure!(dir.is_dir(), "{} is not a folder; give the folder of a plugin's source", dir.display());
        Self::find(dir, language)?.with_context(|| {
            let markers = Vec::from_iter(Language::value_variants().iter().map(|each| each.marker())).join(", ");
            format!("{} has none of {markers}; go to a plugin's folder, or make one with `kubegraft new`", name_of(dir))
        })
    }

    /// As [`open`](Self::open), where having no project is no error.
    pub fn find(dir: &Path, language: Option<Language>) -> Result<Option<Self>> {
        let found: Vec<_> =
            Language::value_variants().iter().copied().filter(|each| dir.join(each.marker()).is_file()).collect();
        let language = match (language, &found[..]) {
            (Some(chosen), _) if found.contains(&chosen) => chosen,
            (Some(chosen), _) => bail!("{} has no {}; check --lang", name_of(dir), chosen.marker()),
            (None, []) => return Ok(None),
            (None, [only]) => *only,
            (None, [one, other, ..]) => {
                bail!("{} has both {} and {}; choose with --lang", name_of(dir), one.marker(), other.marker())
            }
        };
        let layout = (language == Language::Go && operator::is_operator(dir)).then(Layout::default);
        Ok(Some(Self { dir: dir.canonicalize()?, language, layout }))
    }

    /// Says where an operator's parts are.
    pub fn with_layout(self, layout: &Layout) -> Result<Self> {
        ensure!(
            self.layout.is_some() || *layout == Layout::default(),
            "flags such as --main and --rbac are for a Go module that requires controller-runtime, and {} is none",
            self.dir.display()
        );
        Ok(Self { layout: self.layout.and(Some(layout.clone())), ..self })
    }

    /// The files whose change calls for another build.
    pub fn sources(&self) -> Vec<PathBuf> {
        sources::list(&self.dir, self.language)
    }
}

fn name_of(dir: &Path) -> String {
    if dir == Path::new(".") { "this folder".to_owned() } else { dir.display().to_string() }
}
