//! KubeFlex's settings, which its installer puts in a ConfigMap.

use std::collections::BTreeMap;

use kubegraft_sdk::{k8s_openapi::api::core::v1::ConfigMap, prelude::*};

/// The ConfigMap's namespace.
pub const NAMESPACE: &str = "kubeflex-system";
/// The ConfigMap's name.
pub const NAME: &str = "kubeflex-config";

/// How clients reach the hosting cluster.
#[derive(Debug, PartialEq)]
pub struct Settings {
    pub domain: String,
    pub external_port: u16,
    pub is_openshift: bool,
}

impl Settings {
    /// Reads the ConfigMap. Nothing in it has a default.
    pub fn read() -> Result<Self> {
        let key = Key::namespaced(NAMESPACE, NAME);
        let map = Api::<ConfigMap>::home().get_opt(&key).with_context(|| format!("getting ConfigMap {key}"))?;
        let map = map.with_context(|| {
            format!("ConfigMap {key} does not exist; create it with the keys domain, externalPort and isOpenShift")
        })?;
        Self::parse(&map.into_inner().data.unwrap_or_default()).with_context(|| format!("ConfigMap {key}"))
    }

    fn parse(data: &BTreeMap<String, String>) -> Result<Self> {
        let text = |key| data.get(key).map_or("", String::as_str);
        let (port, flag) = (text("externalPort"), text("isOpenShift"));
        let Ok(external_port) = port.parse() else {
            bail!("externalPort is {port:?}; set it to the ingress controller's HTTPS port, such as \"9443\"");
        };
        let is_openshift = match flag {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => true,
            "0" | "f" | "F" | "false" | "False" | "FALSE" => false,
            _ => bail!("isOpenShift is {flag:?}; set it to \"true\" or \"false\""),
        };
        Ok(Self { domain: text("domain").into(), external_port, is_openshift })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(port: &str, flag: &str) -> Result<Settings> {
        let entries = [("externalPort", port), ("isOpenShift", flag)];
        let present = entries.into_iter().filter(|(_, value)| !value.is_empty());
        Settings::parse(&present.map(|(key, value)| (key.into(), value.into())).collect())
    }

    #[test]
    fn the_flag_is_spelt_as_go_spells_it() {
        for (spellings, is_openshift) in [("1 t T true True TRUE", true), ("0 f F false False FALSE", false)] {
            for flag in spellings.split(' ') {
                let expected = Settings { domain: String::new(), external_port: 443, is_openshift };
                assert_eq!(parse("443", flag).unwrap(), expected);
            }
        }
        for flag in ["", "yes", "tRUE", " true"] {
            assert!(parse("443", flag).unwrap_err().to_string().starts_with("isOpenShift is"), "{flag}");
        }
    }

    #[test]
    fn a_port_is_needed_on_openshift_too() {
        for port in ["", "abc", "0x10", "443 ", "-1", "65536"] {
            assert!(parse(port, "true").unwrap_err().to_string().starts_with("externalPort is"), "{port}");
        }
    }
}
