//! Manifests, as people have them: in many files and documents, in Lists, and not yet applied.

mod documents;
pub mod ingresses;
pub mod live;
pub mod node_ports;
mod origin;
mod slips;
mod tree;
pub mod wanted;
mod yaml;

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use elbow_core::base::message::{Message, quoted};
use elbow_core::input::binding::{self, Binding};
use elbow_core::input::ingress;
use elbow_core::input::kops::slips::misplaced_types;
use elbow_core::input::kops::{Cluster, InstanceGroup, Manifest};
use elbow_core::input::node::Node;
use elbow_core::input::service::{Service, annotations};
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::ingresses::IngressFiles;
pub use self::origin::{Diagnostic, Origin};

/// Other groups, such as OpenShift's, have a kind of that name too.
const INGRESS_GROUPS: [&str; 3] = ["networking.k8s.io", "extensions", "v1"];
const OTHER_KOPS_KINDS: [&str; 3] = ["SSHCredential", "Keyset", "Secret"];

#[derive(Clone, Debug)]
pub struct ServiceFile {
    pub service: Service,
    allocates_node_ports: bool,
    pub origin: Origin,
}

impl ServiceFile {
    /// Fills in the node ports that the API server would, if the manifest were applied to this `live` Service.
    pub fn complete(&mut self, live: Option<&Service>) {
        node_ports::assign(&mut self.service, live, self.allocates_node_ports);
    }
}

#[derive(Debug)]
pub struct BindingFile {
    pub binding: Binding,
    /// They matter only to a stack that serves bindings.
    pub slips: Vec<Message>,
    pub origin: Origin,
}

#[derive(Debug)]
pub struct KopsFile {
    pub manifest: Manifest,
    cluster: Origin,
    groups: Vec<Origin>,
}

impl KopsFile {
    pub fn locate(&self, message: Message) -> Diagnostic {
        let group = message
            .field
            .strip_prefix("instanceGroups[")
            .and_then(|rest| rest.split_once("]."));
        match group.and_then(|(index, field)| {
            Some((
                self.groups.get(index.parse::<usize>().ok()?)?,
                field.to_owned(),
            ))
        }) {
            Some((origin, field)) => origin.locate(Message { field, ..message }),
            None => self.cluster.locate(message),
        }
    }
}

#[derive(Debug, Default)]
pub struct Inputs {
    pub services: Vec<ServiceFile>,
    pub bindings: Vec<BindingFile>,
    pub ingresses: IngressFiles,
    pub nodes: Vec<Node>,
    pub clusters: Vec<KopsFile>,
    /// What could not be read. The rest is read all the same.
    pub problems: Vec<Diagnostic>,
    groups: Vec<(InstanceGroup, Origin)>,
}

impl Inputs {
    pub fn read(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let (mut inputs, mut is_empty) = (Self::default(), true);
        for path in paths
            .iter()
            .map(|path| expand(path))
            .collect::<anyhow::Result<Vec<_>>>()?
            .concat()
        {
            let (file, bytes) = if path == Path::new("-") {
                let mut bytes = Vec::new();
                (
                    "<stdin>".into(),
                    std::io::stdin().read_to_end(&mut bytes).map(|_| bytes),
                )
            } else {
                (path.display().to_string(), std::fs::read(&path))
            };
            let bytes = bytes.with_context(|| format!("cannot read {file}"))?;
            for document in yaml::read(&bytes) {
                let value = document.as_ref().map(|document| document.tree.value());
                is_empty &= value == Ok(Value::Null);
                let value = value.unwrap_or_default();
                let origin = Origin {
                    file: file.clone(),
                    ..Origin::default()
                };
                match document {
                    Ok(document) => inputs.take(
                        value,
                        None,
                        Origin {
                            document: document.into(),
                            ..origin
                        },
                    ),
                    Err(yaml::Error { line, text }) => inputs.problems.push(Diagnostic {
                        line,
                        ..origin.locate(Message::error("", text))
                    }),
                }
            }
        }
        // A `helm template` that fails prints nothing, and that must not pass for a sound chart.
        ensure!(!is_empty, "the input holds no manifest");
        // A lone cluster takes every group, so that one from another cluster is refused, not skipped.
        let lone = inputs.clusters.len() == 1;
        for (group, origin) in std::mem::take(&mut inputs.groups) {
            let owns = |kops: &&mut KopsFile| {
                lone || group.metadata.labels.cluster.as_ref()
                    == Some(&kops.manifest.cluster.metadata.name)
            };
            if let Some(kops) = inputs.clusters.iter_mut().find(owns) {
                kops.manifest.instance_groups.push(group);
                kops.groups.push(origin);
            }
        }
        Ok(inputs)
    }

    /// `implied` is the kind of a typed List's items, which do not state their own.
    fn take(&mut self, mut value: Value, implied: Option<&str>, mut origin: Origin) {
        let text = |pointer| Some(value.pointer(pointer)?.as_str()?.to_owned());
        let kind = text("/kind")
            .or(implied.map(Into::into))
            .unwrap_or_default();
        let version = text("/apiVersion").unwrap_or_else(|| "v1".into());
        let name = text("/metadata/name").unwrap_or_default();
        let namespace = text("/metadata/namespace")
            .filter(|namespace| !namespace.is_empty())
            .unwrap_or_else(|| "default".into());
        let seems_a_service = kind.eq_ignore_ascii_case("Service")
            || text("/spec/type").as_deref() == Some("LoadBalancer");
        origin.object = if ["Service", "Ingress", binding::KIND].contains(&kind.as_str()) {
            format!("{kind} {namespace}/{name}")
        } else {
            format!("{kind} {name}").trim().into()
        };
        let has_swallowed = self.find_swallowed_service(&origin);
        let has_items = value.get("items").is_some_and(Value::is_array);
        let is_misspelt_list = has_items && !kind.ends_with("List") && !version.contains('/');
        if is_misspelt_list {
            let fix = format!(
                "{} is not a kind of list, so kubectl applies none of its items; write List",
                quoted(&kind)
            );
            self.note(&origin, Message::error("kind", fix));
        }
        match (kind.as_str(), version.as_str(), &mut value) {
            (_, _, Value::Array(items)) => {
                self.take_items(std::mem::take(items), None, &origin, origin.prefix.clone())
            }
            (_, _, Value::Object(list)) if kind.ends_with("List") || is_misspelt_list => {
                let items = list.get_mut("items").and_then(Value::as_array_mut);
                let items = items.map(std::mem::take).unwrap_or_default();
                let prefix = format!("{}.items", origin.prefix);
                let prefix = prefix.trim_start_matches('.').into();
                self.take_items(items, kind.strip_suffix("List"), &origin, prefix);
            }
            ("Service", "v1", _) => self.take_service(value, namespace, origin),
            _ if kind.eq_ignore_ascii_case(binding::KIND) => {
                self.take_binding(&value, (&kind, &version), namespace, origin)
            }
            _ if kind.eq_ignore_ascii_case("Ingress")
                && INGRESS_GROUPS.contains(&version.split('/').next().unwrap_or_default()) =>
            {
                self.take_ingress(value, (&kind, &version), namespace, origin)
            }
            ("IngressClass", _, _) => self.take_class(value, &origin),
            ("IngressClassParams", _, _) => self.take_class_params(value, &origin),
            ("Namespace", "v1", _) => self.take_namespace(&value, name),
            ("Node", "v1", _) => {
                let node = self.decode(value, &origin).map(Node::trimmed);
                self.nodes.extend(node);
            }
            ("Cluster", _, _) if version.starts_with("kops") => self.take_cluster(value, origin),
            ("InstanceGroup", _, _) if version.starts_with("kops") => {
                let group = self.decode(value, &origin);
                self.groups.extend(group.map(|group| (group, origin)));
            }
            // A version with a dot is some other group's, such as Knative's.
            _ if seems_a_service && !has_swallowed && !version.contains('.') => {
                let field = if kind == "Service" {
                    "apiVersion"
                } else {
                    "kind"
                };
                let fix =
                    "a Service has `apiVersion: v1` and `kind: Service`, in just those letters";
                self.note(&origin, Message::error(field, fix));
            }
            _ if version.starts_with("kops") && !OTHER_KOPS_KINDS.contains(&kind.as_str()) => {
                let fix = format!(
                    "{} is not one of kops' kinds; use Cluster or InstanceGroup",
                    quoted(&kind)
                );
                self.note(&origin, Message::warning("kind", fix));
            }
            (_, _, Value::Null) => {}
            ("", _, _) => self.note(
                &origin,
                Message::warning("", "this document has no kind, so it was skipped"),
            ),
            _ => {}
        }
    }

    fn take_service(&mut self, mut value: Value, namespace: String, origin: Origin) {
        self.quote_annotations(&mut value, &origin);
        let slips = slips::of_service(&value).into_iter();
        self.problems.extend(slips.map(|slip| origin.locate(slip)));
        let allocates_node_ports = value.pointer("/spec/allocateLoadBalancerNodePorts")
            != Some(&Value::Bool(false))
            && value
                .pointer("/spec/type")
                .is_some_and(|kind| kind != "ClusterIP");
        if let Some(mut service) = self.decode::<Service>(value, &origin) {
            service.metadata.namespace = namespace;
            self.ingresses
                .backends
                .insert(service.qualified_name(), ingress::as_backend(&service));
            self.services.push(ServiceFile {
                service: service.trimmed(),
                allocates_node_ports,
                origin,
            });
        }
    }

    fn take_binding(
        &mut self,
        value: &Value,
        (kind, version): (&str, &str),
        namespace: String,
        origin: Origin,
    ) {
        let (own_version, mut slips) = (
            format!("{}/{}", binding::GROUP, binding::VERSION),
            slips::of_binding(value),
        );
        if (kind, version) != (binding::KIND, &own_version) {
            let fix = format!(
                "elbow serves only `apiVersion: {own_version}` with `kind: {}`, in just those letters",
                binding::KIND
            );
            slips.push(Message::error("apiVersion", fix));
        }
        self.note_repeats(&origin);
        let mut binding = Binding::from_api(value);
        binding.metadata.namespace = namespace;
        self.bindings.push(BindingFile {
            binding,
            slips,
            origin,
        });
    }

    fn take_cluster(&mut self, value: Value, origin: Origin) {
        let slips = misplaced_types(&value).into_iter();
        self.problems.extend(slips.map(|slip| origin.locate(slip)));
        if let Some(cluster) = self.decode::<Cluster>(value, &origin) {
            let manifest = Manifest {
                cluster,
                ..Manifest::default()
            };
            self.clusters.push(KopsFile {
                manifest,
                cluster: origin,
                groups: Vec::new(),
            });
        }
    }

    fn note(&mut self, origin: &Origin, message: Message) {
        self.problems.push(origin.locate(message));
    }

    /// Without a `---` between two documents, the keys of the second replace those of the first.
    fn find_swallowed_service(&mut self, origin: &Origin) -> bool {
        let kinds = origin
            .tree()
            .entries()
            .iter()
            .filter(|(key, _)| key == "kind");
        let is_found = kinds
            .rev()
            .skip(1)
            .any(|(_, kind)| kind.value() == "Service");
        if is_found {
            let fix = "a Service before this is lost, because the two are one document; put a \
                       line with --- between them";
            self.problems
                .push(origin.locate(Message::error("kind", fix)));
        }
        is_found
    }

    fn take_items(&mut self, items: Vec<Value>, kind: Option<&str>, list: &Origin, path: String) {
        for (index, item) in items.into_iter().enumerate() {
            self.take(
                item,
                kind,
                Origin {
                    prefix: format!("{path}[{index}]"),
                    ..list.clone()
                },
            );
        }
    }

    /// The API server refuses an annotation that is not text. Read as text, it can be checked too.
    fn quote_annotations(&mut self, service: &mut Value, origin: &Origin) {
        for (key, value) in service
            .pointer_mut("/metadata/annotations")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
        {
            let (kind, text) = match &*value {
                Value::String(_) => continue,
                Value::Null => {
                    *value = "".into();
                    continue;
                }
                Value::Bool(flag) => ("a boolean", flag.to_string()),
                Value::Number(number) => ("a number", number.to_string()),
                Value::Array(items) => {
                    let items: Vec<_> = items
                        .iter()
                        .map(|item| item.as_str().map_or_else(|| item.to_string(), Into::into))
                        .collect();
                    ("a list", items.join(","))
                }
                Value::Object(_) => ("a mapping", value.to_string()),
            };
            let fix = format!(
                "the value is unquoted, so it is {kind}, and Kubernetes takes only text here; \
                 write {}",
                quoted(&text)
            );
            self.problems
                .push(origin.locate(Message::error(annotations::field(key), fix)));
            *value = text.into();
        }
    }

    fn note_repeats(&mut self, origin: &Origin) {
        for field in origin.tree().repeated() {
            let text = "is given more than once, and only this one counts; remove the others";
            self.problems
                .push(origin.locate(Message::warning(field, text)));
        }
    }

    fn decode<T: DeserializeOwned>(&mut self, value: Value, origin: &Origin) -> Option<T> {
        self.note_repeats(origin);
        let report = |error: serde_path_to_error::Error<serde_json::Error>| {
            let text = error
                .inner()
                .to_string()
                .replace("u16", "a port number from 1 to 65535, without quotes")
                .replace("i64", "a whole number");
            let field = Some(error.path().to_string())
                .filter(|path| path != ".")
                .unwrap_or_default();
            self.problems.push(origin.locate(Message::error(
                field,
                text.chars().take(300).collect::<String>(),
            )));
        };
        serde_path_to_error::deserialize(value).map_err(report).ok()
    }
}

/// A directory stands for the manifests in it and below it.
fn expand(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in path
        .read_dir()
        .with_context(|| format!("cannot read {}", path.display()))?
    {
        let entry = entry?;
        let is_manifest = entry.path().extension().is_some_and(|end| {
            ["yaml", "yml", "json"]
                .iter()
                .any(|known| end.eq_ignore_ascii_case(known))
        });
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        match entry.file_type()?.is_dir() {
            _ if is_hidden => {}
            true => files.extend(expand(&entry.path())?),
            false => files.extend(is_manifest.then(|| entry.path())),
        }
    }
    files.sort();
    Ok(files)
}
