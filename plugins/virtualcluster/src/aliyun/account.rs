//! The operator's Aliyun credentials and choices, from the plugin's own namespace.

use kubegraft_sdk::{
    k8s_openapi::api::core::v1::{ConfigMap, Secret},
    namespace,
    prelude::*,
};

use crate::objects::secret_text;

pub const SECRET: &str = "aliyun-accesskey";
pub const CONFIG_MAP: &str = "aliyun-ask-config";

/// It has no `Debug`, which keeps the key out of logs.
pub struct Account {
    pub key_id: String,
    pub key_secret: String,
    pub region: String,
    pub zone: String,
    /// Whether kubeconfigs name the cluster's private address.
    pub private_kubeconfig: bool,
    /// The network to join. Without one, Aliyun makes one.
    pub network: Option<Network>,
}

pub struct Network {
    pub vpc: String,
    pub switch: String,
}

impl Account {
    pub fn read() -> Result<Self> {
        let secret = Api::<Secret>::home().get_opt(&Key::namespaced(namespace(), SECRET))?;
        let secret = secret.with_context(|| format!("secret/{SECRET} doesnot exist"))?;
        let (key_id, key_secret) = (credential(&secret, "accessKeyID")?, credential(&secret, "accessKeySecret")?);

        let map = Api::<ConfigMap>::home().get_opt(&Key::namespaced(namespace(), CONFIG_MAP))?;
        let data = map.with_context(|| format!("configmap/{CONFIG_MAP} doesnot exist"))?.into_inner().data;
        let optional = |key: &str| data.as_ref()?.get(key).filter(|value| !value.is_empty()).cloned();
        let required = |key| optional(key).with_context(|| format!("{key} not exist"));
        let (region, zone) = (required("askRegionID")?, required("askZoneID")?);
        let private_kubeconfig = optional("askPrivateKbCfg").map_or(Some(false), |value| value.parse().ok());
        let private_kubeconfig = private_kubeconfig
            .with_context(|| format!("{CONFIG_MAP}.data.askPrivateKbCfg can only be set as 'true' or 'false'"))?;
        let network = match (optional("askVpcID"), optional("askVswitchID")) {
            (Some(vpc), Some(switch)) => Some(Network { vpc, switch }),
            (None, None) => None,
            _ => bail!("vswitchID and vpcID need to be used together"),
        };
        Ok(Self { key_id, key_secret, region, zone, private_kubeconfig, network })
    }
}

fn credential(secret: &Secret, key: &str) -> Result<String> {
    let value = secret_text(secret, key).with_context(|| format!("aliyun {key} doesn't exist"))?;
    ensure!(
        value.bytes().all(|byte| byte.is_ascii_graphic()),
        "aliyun {key} has a space, a line break or a character that is not ASCII; correct secret/{SECRET}"
    );
    Ok(value.into())
}
