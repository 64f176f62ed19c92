//! Files as people and their editors save them, and files that are far too large.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use kubegraft_tests::{Cluster, Installation, Value, component, json, kubegraft, output_of, read_yaml, temp_file};

/// The same YAML, saved in other ways.
fn resaved(clean: &str) -> Vec<Vec<u8>> {
    let windows = clean.replace('\n', "\r\n");
    let utf16 = format!("\u{feff}{windows}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{clean}"),
        format!("# Who reads this?\n\n---\n{}...\n", clean.replace('\n', "  # é\n\n")),
        format!("---\n---\n{clean}---\n# Nothing more.\n"),
        clean.trim_end().to_owned(),
        windows,
    ];
    texts.into_iter().map(String::into_bytes).chain([utf16]).collect()
}

fn inspect(plugin: &str, config: impl AsRef<[u8]>) -> Result<Value, String> {
    let file = temp_file(config);
    let printed =
        output_of(kubegraft().args(["inspect", "-o", "json"]).arg(component(plugin)).arg("--config").arg(&file));
    printed.map(|json| serde_json::from_str::<Value>(&json).unwrap()["manifest"].take())
}

#[test]
fn a_config_means_the_same_however_it_is_saved() {
    let clean = "managementCluster: {group: a.test, version: v1, kind: Thing}\n\
                 serviceCluster: {group: b.test, version: v1, kind: Thing}\n\
                 serviceClusterName: 'no'\nproviderNamespace: '007'\n";
    let expected = inspect("catapult", clean).unwrap();
    assert_eq!(expected["controllers"][0]["watches"][1]["namespace"], "007");
    let anchored = clean
        .replace("managementCluster:", "managementCluster: &kind")
        .replace("group: b.test, version: v1, kind: Thing", "<<: *kind, group: b.test");
    for variant in resaved(clean).into_iter().chain([anchored.into_bytes()]) {
        assert_eq!(inspect("catapult", &variant).as_ref(), Ok(&expected), "{}", String::from_utf8_lossy(&variant));
    }
    for empty in ["", "\n", "# Nothing yet.\n", "---\n", "{}"] {
        assert_eq!(inspect("widget", empty), inspect("widget", "{}"));
    }
}

#[test]
fn a_config_that_could_mean_two_things_is_refused_with_the_cause() {
    for (config, problem) in [
        ("host: a\nminPort: '20000'\n", "minPort"),
        ("host: a\n---\nhost: b\n", "it holds 2 documents; keep one"),
        ("host: a\nhost: b\n", "duplicate"),
        ("host: *nowhere\n", "line 1"),
        ("- host: a\n", "it must hold `key: value` pairs"),
    ] {
        let error = inspect("inmemory-cluster", config).unwrap_err();
        assert!(error.contains(problem), "{config:?}: {error}");
    }
}

#[tokio::test]
async fn a_kubeconfig_means_the_same_however_it_is_saved_or_split() {
    let (site, dir) = (Installation::new(&Cluster::home().await).await, tempfile::tempdir().unwrap());
    let whole = read_yaml(site.cluster.kubeconfig()).remove(0);
    let yaml = |fields: &[&str]| fields.iter().map(|field| format!("{field}: {}\n", whole[field])).collect::<String>();
    let status = |files: &[&[u8]]| {
        let mut paths = vec![dir.path().join("missing"), "".into()];
        for (number, contents) in files.iter().enumerate() {
            paths.push(dir.path().join(number.to_string()));
            fs::write(&paths[paths.len() - 1], contents).unwrap();
        }
        output_of(
            kubegraft().args(["status", "-n", &site.namespace]).env("KUBECONFIG", std::env::join_paths(paths).unwrap()),
        )
    };
    let (access, choice) = (yaml(&["apiVersion", "kind", "clusters", "users"]), yaml(&["contexts", "current-context"]));
    let (clean, expected) = (format!("{access}{choice}"), Ok(format!("There are no Plugins in {}.\n", site.namespace)));
    let anchored = clean
        .replacen(r#""kubegraft-dev""#, "&dev dev", 1)
        .replace(r#""kubegraft-dev""#, " *dev ")
        .replace(":&", ": &");
    for variant in resaved(&clean).into_iter().chain([anchored.into_bytes()]) {
        assert_eq!(status(&[&variant]), expected, "{:.200}", String::from_utf8_lossy(&variant));
    }
    // As for kubectl, the first file to set something wins.
    assert_eq!(status(&[b"", choice.as_bytes(), access.as_bytes(), b"current-context: other"]), expected);

    assert!(status(&[b""]).unwrap_err().contains("it has no contexts; check that this is the right file"));
    let broken = status(&[clean.as_bytes(), json!({"users": "hunter2"}).to_string().as_bytes()]).unwrap_err();
    assert!(broken.contains("not a valid kubeconfig") && !broken.contains("hunter2"), "{broken}");
}

#[test]
fn a_kubeconfig_that_is_cut_short_is_refused_with_the_cause() {
    let file = temp_file(b"\xff\xfea");
    let error = refusal(&["status", "--kubeconfig"], &file);
    assert!(error.contains("cut short"), "{error}");
}

/// With 1 GB and 20 s of CPU, which reading any of these whole would pass.
fn refusal(args: &[&str], file: &Path) -> String {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -d 1000000 && ulimit -t 20 && exec "$@""#, "capped"]).arg(kubegraft().get_program());
    let output = command
        .envs(kubegraft().get_envs().filter_map(|(name, value)| Some((name, value?))))
        .args(args)
        .arg(file)
        .output()
        .unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{args:?}: {output:?}");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn input_past_a_limit_is_refused_at_once() {
    let (dir, widget) = (tempfile::tempdir().unwrap(), component("widget"));
    inspect("widget", "").unwrap();
    let (huge, laughs, deep) = (dir.path().join("huge.wasm"), dir.path().join("laughs"), dir.path().join("deep"));
    File::create(&huge).unwrap().set_len(100 << 30).unwrap();
    let level = |number: usize| format!("a{}: &a{0} [{}]\n", number + 1, format!("*a{number},").repeat(9));
    fs::write(&laughs, format!("a0: &a0 ha\n{}", (0..12).map(level).collect::<String>())).unwrap();
    fs::write(&deep, format!("a: {}", "[".repeat(500_000))).unwrap();

    let config = ["inspect", widget.to_str().unwrap(), "--config"];
    for (args, file, problem) in [
        (&["inspect"][..], &*huge, "over the limit of 256Mi"),
        (&["inspect"], Path::new("/dev/zero"), "over the limit of 256Mi"),
        (&["replay"], &huge, "over the limit of 256Mi"),
        (&["status", "--kubeconfig"], &huge, "over the limit of 64Mi"),
        (&["status", "--kubeconfig"], Path::new("/dev/zero"), "over the limit of 64Mi"),
        (&config, &huge, "over the limit of 1Mi"),
        (&config, &laughs, "not valid YAML or JSON"),
        (&config, &deep, "not valid YAML or JSON"),
    ] {
        let error = refusal(args, file);
        assert!(error.contains(problem), "{args:?}: {error}");
    }
}
