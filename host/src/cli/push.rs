//! `kubegraft push`.

#[derive(clap::Args)]
pub(super) struct Push {}

impl Push {
    pub async fn execute(self) -> anyhow::Result<()> {
        anyhow::bail!("not written yet")
    }
}
