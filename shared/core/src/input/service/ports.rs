//! A Service's ports, and the annotations that pick some of them.

use std::collections::BTreeSet;

use super::annotations::{Annotation, SSL_CERT, SSL_POLICY, SSL_PORTS};
use super::reader::Reader;
use super::{ServicePort, TargetPort};
use crate::base::Port;
use crate::base::ids::is_plain;
use crate::base::message::{listed, quoted};
use crate::cloud::network::Protocol;
use crate::input::values;
use crate::model::pods::NAMED_TARGET_PORT;

/// One listener's worth of Service ports: TCP and UDP on the same number share one.
#[derive(Debug)]
pub(super) struct Served<'a> {
    pub port: Port,
    /// Where pods are the targets, their port.
    pub node_port: Port,
    pub protocol: Protocol,
    names: Vec<&'a str>,
}

impl Served<'_> {
    pub fn name(&self) -> &str {
        self.names.first().copied().unwrap_or_default()
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.names.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// The ways in which an annotation can name it.
    fn spellings(&self) -> Vec<String> {
        let names = self.names.iter().filter(|name| is_plain(name, 63));
        let names = names.map(|&name| name.to_owned());
        std::iter::once(self.port.to_string())
            .chain(names)
            .collect()
    }

    /// Whether it says of itself that it has no TLS.
    pub fn is_named_http(&self) -> bool {
        self.port == 80 || self.is_called("http")
    }
}

pub(super) fn served<'a>(reader: &mut Reader<'a>) -> Vec<Served<'a>> {
    let (ports, mut served) = (&reader.service.spec.ports, Vec::<Served<'a>>::new());
    let is_for_pods = reader.is_for_pods();
    let (back_field, back_ports) = if is_for_pods {
        ("targetPort", "target ports")
    } else {
        ("nodePort", "node ports")
    };
    let back_port = |port: &ServicePort| match port.target_port {
        _ if !is_for_pods => port.node_port,
        None | Some(TargetPort::Number(0)) => port.port,
        Some(TargetPort::Number(number)) => number,
        Some(TargetPort::Name(_)) => NAMED_TARGET_PORT,
    };
    for (index, whole) in ports.iter().enumerate() {
        let (name, protocol, port) = (&whole.name, &whole.protocol, &whole.port);
        let node_port = &back_port(whole);
        let field = |name: &str| format!("spec.ports[{index}].{name}");
        let protocol = match (protocol.to_ascii_uppercase().as_str(), reader.network) {
            ("" | "TCP", _) => Protocol::Tcp,
            ("UDP", true) => Protocol::Udp,
            (other, _) => {
                let fix = if other == "UDP" {
                    "a Classic load balancer has only TCP; set the type annotation to nlb"
                } else {
                    "use TCP or UDP"
                };
                let text = format!("{} is not supported: {fix}", quoted(protocol));
                reader.findings.error(field("protocol"), text);
                continue;
            }
        };
        match served.iter_mut().find(|other| other.port == *port) {
            _ if *port == 0 => reader
                .findings
                .error(field("port"), "0 is not a port; use 1 to 65535"),
            _ if *node_port == 0 => {
                let text =
                    format!("port {port} has no node port, so it gets no listener; give it one");
                reader.findings.warn(field("nodePort"), text);
            }
            None => served.push(Served {
                port: *port,
                node_port: *node_port,
                protocol,
                names: vec![name],
            }),
            Some(other) if other.protocol == protocol || other.protocol == Protocol::TcpUdp => {
                let text = format!("{port}/{protocol} is listed twice; remove one");
                reader.findings.error(field("port"), text);
            }
            Some(other) => {
                // Only the pods know the number of a port that has a name.
                let is_named =
                    is_for_pods && [other.node_port, *node_port].contains(&NAMED_TARGET_PORT);
                if other.node_port != *node_port && !is_named {
                    let text = format!(
                        "TCP and UDP on port {port} share one listener, but have the {back_ports} {} and {node_port}; give them the same",
                        other.node_port
                    );
                    // The AWS Load Balancer Controller sends both to the first.
                    if reader.external {
                        reader.refuse_if_new(field(back_field), text);
                    } else {
                        reader.findings.error(field(back_field), text);
                    }
                }
                other.protocol = Protocol::TcpUdp;
                other.names.push(name);
            }
        }
    }
    if ports.iter().all(|port| back_port(port) == 0) {
        let text = "a load balancer needs a port that has a node port; add one";
        reader.findings.error("spec.ports", text);
    }
    served
}

/// The Service ports that an annotation picks, if it is set.
///
/// A number or name that matches no port may be there for later, and gets a warning. One that
/// looks like a mistake for a port that exists is refused, or that port would go without.
pub(super) fn pick(
    reader: &mut Reader<'_>,
    annotation: &Annotation,
    served: &[Served<'_>],
) -> Option<BTreeSet<Port>> {
    let well_formed = |item: &str| {
        item == "*"
            || values::port(item).is_some()
            || (is_plain(item, 63) && item.contains(|c: char| c.is_ascii_alphabetic()))
    };
    let items = reader.list(annotation, |item| well_formed(item).then_some(item));
    let matches = |item: &str, served: &Served<'_>| {
        item == "*" || values::port(item) == Some(served.port) || served.is_called(item)
    };
    let (picked, others): (Vec<_>, Vec<_>) = served
        .iter()
        .partition(|served| items.iter().any(|item| matches(item, served)));
    for item in items
        .iter()
        .filter(|item| served.iter().all(|served| !matches(item, served)) && !served.is_empty())
    {
        let resembles = |name: &&str| {
            *name != "http"
                && name.len() > 2
                && strsim::damerau_levenshtein(name, &item.to_lowercase()) <= 1
        };
        let doubtful = match values::port(item) {
            Some(number) => others.iter().any(|other| other.node_port == number),
            None => {
                picked.is_empty() || others.iter().flat_map(|other| &other.names).any(resembles)
            }
        };
        let known = listed(served.iter().flat_map(Served::spellings));
        let item = quoted(item);
        let text = format!("{item} is not one of the Service's ports; use *, or some of {known}");
        if doubtful {
            reader.refuse(annotation, text)
        } else {
            reader.warn(annotation, text)
        }
    }
    reader
        .has(annotation)
        .then(|| picked.iter().map(|served| served.port).collect())
}

/// Where TLS ends at the load balancer, and how.
pub(super) struct Tls {
    pub certificates: Vec<String>,
    pub ports: BTreeSet<Port>,
    pub policy: Option<String>,
}

pub(super) fn tls(reader: &mut Reader<'_>, served: &[Served<'_>]) -> Tls {
    let is_arn = |text: &str| {
        text.starts_with("arn:")
            && text.len() <= 1024
            && text.split(':').count() >= 6
            && text.bytes().all(|b| b.is_ascii_graphic())
    };
    let certificates = reader.list(&SSL_CERT, |text| is_arn(text).then(|| text.to_owned()));
    let policy = reader
        .valid_text(&SSL_POLICY, |text| is_plain(text, 100))
        .map(Into::into);
    if !reader.has(&SSL_CERT) {
        reader.needless(
            &[&SSL_PORTS, &SSL_POLICY],
            "ssl-cert is set; without it, every port is in plain text",
        );
        return Tls {
            certificates,
            ports: BTreeSet::new(),
            policy: None,
        };
    }
    let picked = pick(reader, &SSL_PORTS, served);
    let mut ports = BTreeSet::new();
    let is_picked = |port: Port| picked.as_ref().is_none_or(|picked| picked.contains(&port));
    for served in served.iter().filter(|served| is_picked(served.port)) {
        match served.protocol {
            Protocol::Udp => {}
            Protocol::TcpUdp => reader.refuse(
                &SSL_PORTS,
                format!(
                    "port {} has both TCP and UDP, and such a listener cannot have TLS; list the \
                     other ports here",
                    served.port,
                ),
            ),
            _ => ports.extend([served.port]),
        }
    }
    if ports.is_empty() && !served.is_empty() {
        let text = "no TCP port uses the certificate; check ssl-ports";
        reader.warn(&SSL_CERT, text);
    }
    Tls {
        certificates,
        ports,
        policy,
    }
}
