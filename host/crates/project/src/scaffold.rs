//! Writes a new project.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use super::{Language, Name};

/// Each file as `<value of --lang, or common>/<path>`, with its text. See `build.rs`.
pub(super) const TEMPLATES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/templates.rs"));

/// Fills `dir`, which must be absent or empty, with a template and its SDK.
pub fn scaffold(dir: &Path, name: &Name, language: Language) -> Result<()> {
    let kind = name.kind();
    ensure!(
        !is_taken(&kind, language),
        "the kind would be {kind}, which means something else in the template; choose another name, such as my-{}",
        name.as_str()
    );
    check_empty(dir)?;
    for (path, text) in files(language) {
        let fill_in = |text: &str| if path.starts_with("sdk/") { text.to_owned() } else { name.fill_in(text) };
        let text = fill_in(text);
        let path = dir.join(fill_in(path));
        create(&path, &text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn files(language: Language) -> impl Iterator<Item = (&'static str, &'static str)> {
    let language = language.to_possible_value().expect("none is hidden");
    TEMPLATES.iter().filter_map(move |&(path, text)| {
        let (folder, path) = path.split_once('/')?;
        ["common", language.get_name()].contains(&folder).then_some((path, text))
    })
}

/// Only in Rust is the kind also a type's name, which would hide another that the code uses.
fn is_taken(kind: &str, language: Language) -> bool {
    let sources = files(language).filter(|(path, _)| path.starts_with("src/") && path.ends_with(".rs"));
    let lines = sources.flat_map(|(_, text)| text.lines()).filter(|line| !line.trim_start().starts_with("//"));
    let outside_strings = lines.flat_map(|line| line.split('"').step_by(2));
    let mut words = outside_strings.flat_map(|code| code.split(|c: char| !c.is_alphanumeric()));
    !kind.starts_with("Starter") && words.any(|word| word == kind)
}

/// A repository with no files counts as empty.
fn check_empty(dir: &Path) -> Result<()> {
    let place = dir.display();
    match dir.read_dir() {
        Ok(mut entries) => ensure!(
            entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == ".git")),
            "{place} is not empty; choose another name, or another folder with --dir"
        ),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) if error.kind() == ErrorKind::NotADirectory => {
            bail!("{place} is not a folder; choose another name, or a folder with --dir")
        }
        Err(error) => return Err(error).with_context(|| format!("cannot read {place}")),
    }
    Ok(())
}

fn create(path: &Path, text: &str) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mode = if text.starts_with("#!/") { 0o777 } else { 0o666 };
    File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(text.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_in_the_rust_templates_code_is_taken() {
        let kinds = ["ConfigMap", "Result", "Hello", "Keeps", "Starter"];
        assert_eq!(kinds.map(|kind| is_taken(kind, Language::Rust)), [true, true, false, false, false]);
        assert!(!is_taken("ConfigMap", Language::Python));
    }
}
