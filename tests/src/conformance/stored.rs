//! The zero, false and empty values of `tests/conformance/stored.json`, on a real API server.

use serde_json::{Value, json};

use super::Guest;
use crate::{Kind, Request, unique};

const SAMPLE: Kind = Kind::new("conformance.kubegraft.io/v1", "Sample");
const TABLE: &str = include_str!("../../conformance/stored.json");

impl Guest<'_> {
    /// Each way and start takes the next value in turn. The guests' unit tests try them all.
    pub(super) async fn what_was_set_is_stored(&self) {
        let table: Value = serde_json::from_str(TABLE).unwrap();
        let cases = items(&table["ways"]).flat_map(|way| items(&way["from"]).map(move |from| (way, from)));
        let mut resting = Vec::new();
        for (number, ((way, from), value)) in cases.zip(items(&table["values"]).cycle()).enumerate() {
            let key = self.key(&format!("sample-{number}"));
            let has_fields = from == "lacking" || from == "other";
            if from != "nothing" {
                self.cluster.create(SAMPLE.object(&key, json!({}))).await;
            }
            if has_fields {
                let mut fields = table["kept"].clone();
                if from == "other" {
                    assign(&mut fields, &value["other"]);
                }
                self.cluster.patch(SAMPLE, &key, json!({"spec": fields})).await;
                self.cluster.patch_status(SAMPLE, &key, fields).await;
            }
            let set = json!({"enabled": false, "spec": value["set"], "status": value["set"]});
            let text = json!({"steps": way["steps"], "set": set}).to_string();
            let spec = json!({"action": "store", "number": number, "text": text});
            self.result(&self.ask_as(&unique("store"), spec.clone()).await).await;

            let stored = self.cluster.get(SAMPLE, &key).await;
            for field in items(&way["stores"]).filter_map(Value::as_str) {
                let mut wanted = stored[field].clone();
                assign(&mut wanted, &set[field]);
                if has_fields && field != "enabled" {
                    assign(&mut wanted, &table["kept"]);
                }
                assert_eq!(stored[field], wanted, "{field} from {from} after {way}");
            }
            resting.extend((way["rests"] == true).then_some(spec));
        }
        assert_eq!(self.writes_for(resting, "samples").await, Vec::<String>::new());
    }

    pub(super) async fn what_the_server_drops_is_sent_once(&self) {
        let key = self.key("empty");
        self.cluster.create(Kind::CONFIG_MAP.object(&key, json!({}))).await;
        self.wait_until_maps_are_cached().await;
        let spec = json!({"action": "drop", "text": "empty"});
        assert_eq!(self.writes_for(vec![spec.clone(); 3], "configmaps").await.len(), 1);
        assert_eq!(self.result(&self.ask_as("drop", spec).await).await, json!({"keys": []}));
    }

    pub(super) async fn wait_until_maps_are_cached(&self) {
        let name = unique("last");
        self.cluster.create(Kind::CONFIG_MAP.object(&self.key(&name), json!({"data": {"value": "a"}}))).await;
        self.wait_until_cached(&name).await;
    }

    /// Runs a Trial for each spec in turn, and returns their writes to a resource and its status.
    async fn writes_for(&self, specs: Vec<Value>, resource: &str) -> Vec<String> {
        let earlier = self.host.writes(self.cluster).await.len();
        for spec in specs {
            self.result(&self.ask_as(&unique("again"), spec).await).await;
        }
        let writes = self.host.writes(self.cluster).await.split_off(earlier);
        writes.iter().filter(|write| write.resource.starts_with(resource)).map(Request::to_string).collect()
    }
}

fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().expect("the table has a list here").iter()
}

/// Sets each value that `values` holds, at the same place in `target`.
fn assign(target: &mut Value, values: &Value) {
    let fields = values.as_object().filter(|fields| !fields.is_empty());
    match (fields, values.get(0).zip(target.get_mut(0))) {
        (Some(fields), _) => fields.iter().for_each(|(key, value)| assign(&mut target[key], value)),
        (None, Some((value, item))) => assign(item, value),
        (None, None) => *target = values.clone(),
    }
}
