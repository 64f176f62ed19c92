//! The node's cgroups: the one part of it that the kernel does not remove by itself.

use std::{
    ffi::OsStr,
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::run;

const ROOT: &str = "/sys/fs/cgroup";

/// Waits for its stdin to close, as it does however the test ends. A cgroup is busy until its last
/// process has died.
const SWEEPER: &str = r#"read -r _
for dir; do
    for _ in $(seq 300); do
        [ -d "$dir" ] || break
        find "$dir" -depth -type d -exec rmdir {} + || sleep 0.1
    done
done"#;

/// A new cgroup in each hierarchy. They, and all made below them, go when this or the process does.
pub struct Cgroups {
    dirs: Vec<PathBuf>,
    sweeper: Child,
}

/// A version 1 hierarchy, and this process's place in it.
struct Hierarchy {
    /// Such as `cpu,cpuacct` or `name=systemd`.
    controllers: String,
    own: String,
}

impl Cgroups {
    pub fn create(name: &OsStr) -> Result<Self> {
        // Below the caller's cgroups, its limits hold. Version 2 gives no controllers to the children
        // of a cgroup that has processes, except at the root.
        let mut parents: Vec<_> = hierarchies()?.iter().map(|each| each.mount_point().join(&each.own)).collect();
        if parents.is_empty() {
            parents.push(ROOT.into());
        }
        let dirs: Vec<_> = parents.iter().map(|parent| parent.join(name)).collect();
        let mut sweeper = Command::new("sh");
        sweeper.args(["-c", SWEEPER, "sh"]).args(&dirs).process_group(0).stdin(Stdio::piped()).stderr(Stdio::null());
        let cgroups = Self { sweeper: sweeper.spawn().context("cannot start sh")?, dirs };

        for (parent, dir) in parents.iter().zip(&cgroups.dirs) {
            fs::create_dir(dir).with_context(|| format!("cannot create the cgroup {}", dir.display()))?;
            // A new cpuset has no processor and no memory.
            for file in ["cpuset.cpus", "cpuset.mems"] {
                if let Ok(inherited) = fs::read(parent.join(file)) {
                    fs::write(dir.join(file), inherited)?;
                }
            }
        }
        Ok(cgroups)
    }

    pub fn dirs(&self) -> &[PathBuf] {
        &self.dirs
    }

    /// Fails if one stays, as it would for a process that was left running.
    pub fn remove(mut self) -> Result<()> {
        self.sweeper.wait()?;
        let left: Vec<_> = self.dirs.iter().filter(|dir| dir.exists()).collect();
        ensure!(left.is_empty(), "the node has left cgroups behind: {left:?}");
        Ok(())
    }

    /// In a new cgroup namespace, mounts the hierarchies so that its root looks like theirs.
    pub async fn mount_own() -> Result<()> {
        let hierarchies = hierarchies()?;
        if hierarchies.is_empty() {
            run("mount", ["-t", "cgroup2", "cgroup2", ROOT]).await?;
            // Leaves the root without processes, so that the kubelet can hand its controllers down.
            fs::create_dir(Path::new(ROOT).join("node"))?;
            return Ok(fs::write(Path::new(ROOT).join("node/cgroup.procs"), "0")?);
        }
        run("mount", ["-t", "tmpfs", "tmpfs", ROOT]).await?;
        for hierarchy in hierarchies {
            let dir = hierarchy.mount_point();
            fs::create_dir(&dir)?;
            let options = hierarchy.controllers.replace("name=", "none,name=");
            run("mount", ["-t", "cgroup", "-o", &options, "cgroup", &dir.to_string_lossy()]).await?;
        }
        Ok(())
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        // `wait` closes stdin first.
        let _ = self.sweeper.wait();
    }
}

impl Hierarchy {
    fn mount_point(&self) -> PathBuf {
        Path::new(ROOT).join(self.controllers.trim_start_matches("name="))
    }
}

/// There are none under version 2.
fn hierarchies() -> Result<Vec<Hierarchy>> {
    let parse = |line: &str| {
        let (controllers, own) = line.split_once(':')?.1.split_once(":/")?;
        (!controllers.is_empty()).then(|| Hierarchy { controllers: controllers.into(), own: own.into() })
    };
    Ok(fs::read_to_string("/proc/self/cgroup")?.lines().filter_map(parse).collect())
}
