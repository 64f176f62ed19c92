//! Python and JavaScript: the SDK brings a build script, which pins the interpreter that it was tested with.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{
    Workshop,
    prerequisite::{NODE, NPM, PYTHON, Prerequisite, VERSIONED_PYTHON},
    workshop::read,
};

pub(super) async fn compile_python(workshop: &Workshop<'_>) -> Result<Vec<u8>> {
    let Some((major, minor)) = PYTHON.outdated_version(workshop.project).await? else {
        return compile(workshop, "sdk/build.py", &PYTHON, &[]).await;
    };
    VERSIONED_PYTHON
        .check(workshop.project)
        .await
        .with_context(|| format!("python3 is {major}.{minor}, which is too old"))?;
    compile(workshop, "sdk/build.py", &VERSIONED_PYTHON, &[]).await
}

pub(super) async fn compile_js(workshop: &Workshop<'_>) -> Result<Vec<u8>> {
    compile(workshop, "sdk/build.js", &NODE, &[NPM]).await
}

async fn compile(
    workshop: &Workshop<'_>,
    script: &str,
    interpreter: &Prerequisite,
    helpers: &[Prerequisite],
) -> Result<Vec<u8>> {
    ensure!(
        workshop.project.join(script).is_file(),
        "the project has no {script}; copy sdk/ from one that `kubegraft new` makes"
    );
    for prerequisite in [interpreter].into_iter().chain(helpers) {
        prerequisite.check(workshop.project).await?;
    }
    let (mut command, output) = (Command::new(interpreter.program), workshop.scratch("component.wasm"));
    // Its own scratch files then go too, even if it is killed.
    command.arg(script).arg(&output).env("TMPDIR", workshop.scratch(""));
    workshop.run(&format!("{} {script}", interpreter.program), command).await?;
    read(&output)
}
