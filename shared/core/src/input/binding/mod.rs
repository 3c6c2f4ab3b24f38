//! A TargetGroupBinding, trimmed to the fields that elbow reads.

mod spec;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::ids::Uid;
use crate::base::message::{Message, printable};
use crate::base::{Port, is_default, limits, nullable};
use crate::input::selector::LabelSelector;
use crate::input::service::{Service, ServicePort};

pub const GROUP: &str = "elbv2.k8s.aws";
pub const VERSION: &str = "v1beta1";
pub const KIND: &str = "TargetGroupBinding";
/// The AWS Load Balancer Controller's, so that either can take over from the other.
pub const FINALIZER: &str = "elbv2.k8s.aws/resources";
/// What sets a binding's name apart from a Service's, wherever people see it.
pub const NAME_PREFIX: &str = "binding/";
/// How the labels begin of the bindings that that controller makes for its own load balancers.
const GENERATED: [&str; 3] = [
    "ingress.k8s.aws/stack",
    "service.k8s.aws/stack",
    "gateway.k8s.aws",
];
const MOST_EARLIER_GROUPS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    pub metadata: Metadata,
    #[serde(default, deserialize_with = "nullable")]
    pub spec: Spec,
    /// Those of its Service's ports that `serviceRef` names. Absent if there is no such Service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_ports: Option<Vec<ServicePort>>,
    /// While it has no node port: those of other namespaces' Services. One of them may have been its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taken_node_ports: BTreeSet<Port>,
    /// Why it cannot be served at all. It can still be deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub defect: Option<Message>,
    /// The other target groups that it has named, and so may still fill. The stack sets this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_groups: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    #[serde(deserialize_with = "nullable")]
    pub namespace: String,
    pub uid: Uid,
    pub resource_version: String,
    #[serde(skip_serializing_if = "is_default")]
    pub deletion_timestamp: Option<String>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(
        rename = "targetGroupARN",
        deserialize_with = "nullable",
        skip_serializing_if = "is_default"
    )]
    pub target_group_arn: String,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub target_group_name: String,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub target_type: String,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub ip_address_type: String,
    #[serde(
        rename = "vpcID",
        deserialize_with = "nullable",
        skip_serializing_if = "is_default"
    )]
    pub vpc_id: String,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub target_group_protocol: String,
    #[serde(deserialize_with = "nullable")]
    pub service_ref: ServiceRef,
    #[serde(skip_serializing_if = "is_default")]
    pub node_selector: Option<LabelSelector>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub networking: Networking,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub iam_role_arn_to_assume: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceRef {
    pub name: String,
    pub port: Option<NumberOrName>,
}

impl fmt::Display for ServiceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.port {
            Some(NumberOrName::Number(port)) => write!(f, "{}:{port}", self.name),
            Some(NumberOrName::Name(port)) => write!(f, "{}:{port}", self.name),
            None => self.name.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "this is neither a port's number nor its name; give one of those"
)]
pub enum NumberOrName {
    Number(i64),
    Name(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Networking {
    #[serde(deserialize_with = "nullable")]
    pub ingress: Vec<NetworkingRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NetworkingRule {
    #[serde(deserialize_with = "nullable")]
    pub from: Vec<Source>,
    #[serde(deserialize_with = "nullable")]
    pub ports: Vec<NetworkingPort>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    #[serde(skip_serializing_if = "is_default")]
    pub ip_block: Option<IpBlock>,
    #[serde(skip_serializing_if = "is_default")]
    pub security_group: Option<SourceGroup>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IpBlock {
    pub cidr: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceGroup {
    #[serde(rename = "groupID")]
    pub group_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NetworkingPort {
    #[serde(skip_serializing_if = "is_default")]
    pub port: Option<NumberOrName>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub protocol: String,
}

impl Binding {
    /// Takes whatever the API server holds. An installed definition of the kind may let anything through, and
    /// one such object must not stop the others.
    pub fn from_api(object: &Value) -> Self {
        let part = |name| object.get(name).unwrap_or(&Value::Null);
        let metadata = Metadata::deserialize(part("metadata")).unwrap_or_default();
        let (spec, defect) = match serde_path_to_error::deserialize::<_, Option<Spec>>(part("spec"))
        {
            Ok(spec) => (spec.unwrap_or_default(), None),
            Err(error) => {
                let (field, text) = (
                    format!("spec.{:.200}", error.path().to_string()),
                    format!("{:.300}", error.inner().to_string()),
                );
                (Spec::default(), Some(Message::error(field, text)))
            }
        };
        Self {
            metadata,
            spec,
            defect,
            ..Self::default()
        }
        .trimmed()
    }

    /// Drops what elbow does not read, and whatever is over a limit.
    pub fn trimmed(mut self) -> Self {
        self.earlier_groups.clear();
        self.metadata
            .labels
            .retain(|key, _| GENERATED.iter().any(|start| key.starts_with(start)));
        self.service_ports
            .iter_mut()
            .for_each(|ports| ports.truncate(3));

        let (size, most) = (limits::size(&self.spec), limits::BINDING_BYTES);
        if size > most {
            let text = format!(
                "it has {size} bytes, and elbow takes at most {most}; name fewer sources or Nodes"
            );
            (self.spec, self.defect) = (Spec::default(), Some(Message::error("spec", text)));
        }
        self
    }

    /// Notes what it needs of its Service's ports, or that there is no such Service.
    pub fn join(&mut self, ports: Option<&[ServicePort]>) {
        let is_named = |port: &&ServicePort| match &self.spec.service_ref.port {
            Some(NumberOrName::Number(number)) => *number == i64::from(port.port),
            Some(NumberOrName::Name(name)) => *name == port.name,
            None => false,
        };
        let trimmed = |port: &ServicePort| ServicePort {
            target_port: None,
            ..port.clone()
        };
        self.service_ports =
            ports.map(|ports| ports.iter().filter(is_named).map(trimmed).collect());
    }

    /// Whether a group of instances would have no port to send to.
    pub fn lacks_node_port(&self) -> bool {
        let mut ports = self.service_ports.iter().flatten();
        self.spec.target_type != "ip" && ports.all(|port| port.node_port == 0)
    }

    pub fn refers_to(&self, service: &Service) -> bool {
        (&self.metadata.namespace, &self.spec.service_ref.name)
            == (&service.metadata.namespace, &service.metadata.name)
    }

    /// Remembers the groups of an `earlier` version. An edit that names another is refused.
    pub fn after(mut self, earlier: &Self) -> Self {
        let own = self.group_name().map(str::to_owned);
        self.earlier_groups = earlier
            .group_names()
            .filter(|&name| Some(name) != own.as_deref())
            .map(Into::into)
            .collect();
        self.earlier_groups.truncate(MOST_EARLIER_GROUPS);
        self
    }

    /// The relay may not write its finalizer, so it could go without a trace.
    pub fn unwritable(mut self, reason: &str) -> Self {
        let text = format!(
            "the relay cannot write this binding's finalizer ({}); let it patch targetgroupbindings",
            printable(&format!("{reason:.600}"))
        );
        self.defect = Some(Message::error("", text));
        self
    }

    /// `namespace/name`.
    pub fn qualified_name(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    /// `binding/namespace/name`.
    pub fn title(&self) -> String {
        format!("{NAME_PREFIX}{}", self.qualified_name())
    }

    /// That in its ARN, if it has one.
    pub fn group_name(&self) -> Option<&str> {
        let name = match self.spec.target_group_arn.trim() {
            "" => self.spec.target_group_name.trim(),
            arn => arn.split_once(":targetgroup/")?.1.split_once('/')?.0,
        };
        Some(name).filter(|name| !name.is_empty())
    }

    /// Every target group that it may be filling, the oldest first.
    pub fn group_names(&self) -> impl Iterator<Item = &str> {
        self.earlier_groups
            .iter()
            .map(String::as_str)
            .chain(self.group_name())
    }

    /// Whether the AWS Load Balancer Controller has made it for a Service, an Ingress or a Gateway.
    pub fn is_generated(&self) -> bool {
        !self.metadata.labels.is_empty()
    }

    pub fn is_unwanted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }
}
