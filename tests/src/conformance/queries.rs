//! Field indexes, deleting by a selector, discovery and managed fields.

use serde_json::{Value, json};

use super::{Guest, TEXT, labelled};
use crate::{Kind, includes, unique};

impl Guest<'_> {
    pub(super) async fn an_index_checks_only_what_may_match(&self) {
        for (name, data) in [
            ("match-a", json!({"one": "other", "two": TEXT})),
            ("match-b", json!({"one": "other"})),
            ("match-c", json!({})),
            ("match-d", json!({"one": TEXT})),
        ] {
            let mut map = labelled(Kind::CONFIG_MAP, &self.key(name), "match");
            map["data"] = data;
            self.cluster.create(map).await;
        }
        let look_up = async |text: &str| {
            self.wait_until_maps_are_cached().await;
            self.result(&self.ask_as(&unique("match"), json!({"action": "match", "text": text})).await).await
        };
        assert_eq!(look_up(TEXT).await, json!({"names": ["match-a", "match-d"], "checked": 4}));
        assert_eq!(look_up(TEXT).await, json!({"names": ["match-a", "match-d"], "checked": 2}));
        assert_eq!(look_up("other").await, json!({"names": ["match-a", "match-b"], "checked": 2}));

        for (name, value) in [("match-c", TEXT), ("match-d", "other")] {
            self.cluster.patch(Kind::CONFIG_MAP, &self.key(name), json!({"data": {"one": value}})).await;
        }
        assert_eq!(look_up(TEXT).await, json!({"names": ["match-a", "match-c"], "checked": 3}));
    }

    pub(super) async fn deleting_all_deletes_each_by_its_uid(&self) {
        self.cluster.create(labelled(Kind::CONFIG_MAP, &self.key("sweep-kept"), "kept")).await;
        let mut doomed = Vec::new();
        for name in ["sweep-a", "sweep-b", "sweep-c"] {
            let map = self.cluster.create(labelled(Kind::CONFIG_MAP, &self.key(name), "sweep")).await;
            doomed.push((name, json!({"preconditions": {"uid": map["metadata"]["uid"]}, "gracePeriodSeconds": 7})));
        }
        let (result, mut requests) = self.observe("sweep").await;
        assert_eq!(result, json!({"swept": true}));
        assert_eq!(requests[0].verb, "list", "the list must be live, although a watch covers it");

        requests.retain(|request| request.verb == "delete");
        assert_eq!(requests.len(), doomed.len());
        for (request, (name, options)) in requests.iter().zip(doomed) {
            assert!(request.name == name && includes(&request.body, &options), "{request}: {}", request.body);
            assert_eq!(self.cluster.try_get(Kind::CONFIG_MAP, &self.key(name)).await, None::<Value>);
        }
    }

    pub(super) async fn discovery_tells_what_is_served(&self) {
        let result = self.result(&self.ask("discover").await).await;
        assert_eq!(result["version"], self.cluster.version().await);
        assert!(result["groups"][0] == "v1" && result["absent"] == true, "{result}");
        for (list, item) in [("groups", "apps/v1"), ("core", "pods"), ("apps", "deployments/scale")] {
            assert!(result[list].as_array().is_some_and(|items| items.contains(&json!(item))), "{item}: {result}");
        }
    }

    /// There is a result only if the SDK has left them out of its apply, which the API server would refuse.
    pub(super) async fn managed_fields_come_only_if_asked_for(&self, are_asked_for: bool) {
        let map = Kind::CONFIG_MAP.object(&self.key("managers"), json!({"data": {"value": TEXT}}));
        let manager = self.cluster.create(map).await["metadata"]["managedFields"][0]["manager"].take();
        assert!(manager.is_string());
        let managers = Vec::from_iter(are_asked_for.then_some(manager));
        assert_eq!(self.result(&self.ask("managers").await).await, json!({"managers": managers}));
    }
}
