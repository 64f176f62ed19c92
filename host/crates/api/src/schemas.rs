//! Keeps `wit/schemas/` equal to the types that the host parses.

use std::{fs, path::Path};

use schemars::schema_for;

use crate::interface::{
    Admission, Chart, ConnectOptions, Connection, Info, ListenerOptions, Manifest, Options, Release, Resource,
};

#[test]
fn the_published_schemas_match_the_types() {
    let schemas = [
        ("admission", schema_for!(Admission)),
        ("chart", schema_for!(Chart)),
        ("connect", schema_for!(ConnectOptions)),
        ("connection", schema_for!(Connection)),
        ("listener", schema_for!(ListenerOptions)),
        ("release", schema_for!(Release)),
        ("info", schema_for!(Info)),
        ("manifest", schema_for!(Manifest)),
        ("options", schema_for!(Options)),
        ("resource", schema_for!(Resource)),
    ];
    for (name, schema) in schemas {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../../wit/schemas/{name}.json"));
        let generated = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        if std::env::var_os("KUBEGRAFT_UPDATE_SCHEMAS").is_some() {
            fs::write(&path, &generated).unwrap();
        }
        let published = fs::read_to_string(&path).unwrap();
        assert!(
            published == generated,
            "{} is out of date; run this test with KUBEGRAFT_UPDATE_SCHEMAS=1",
            path.display()
        );
    }
}
