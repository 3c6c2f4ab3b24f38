//! What an Ingress asks of its load balancer, without regard to the others that share it.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::class::Pair;
use super::reader::Reader;
use super::routes::Router;
use super::{Ingress, annotations as key, json};
use crate::base::ids::{is_plain, looks_like};
use crate::base::message::{Checked, Findings, Message};
use crate::base::{Port, tags};
use crate::cloud::elb::Scheme;
use crate::cloud::http::Reply;
use crate::cloud::network::{Attributes, Protocol};
use crate::cloud::rules::Peer;
use crate::input::values;
use crate::model::application::{Aspect, Member, Options, StackId, Subnets, Version};
use crate::model::balancer::Reference;

impl Ingress {
    /// The load balancer that it asks for a share of.
    pub fn stack(&self) -> Result<StackId, Vec<Message>> {
        let (reader, mut findings) = (
            Reader::new(self, &mut Findings::default()),
            Findings::default(),
        );
        let name = reader.parsed(&key::GROUP_NAME, &mut findings, |name| {
            let is_legal = is_plain(&name.replace('.', "-"), 63)
                && name == name.to_lowercase()
                && name == name.trim_matches(['.', '-']);
            is_legal.then(|| name.to_owned())
        });
        findings
            .conclude(name.map_or(StackId::Own(self.source()), StackId::Shared))
            .map(|(stack, _)| stack)
    }

    pub fn member(&self) -> Checked<Member> {
        if let Some(defect) = &self.defect {
            return Err(vec![defect.clone()]);
        }
        let findings = &mut Findings(self.stack().err().unwrap_or_default());
        let reader = &Reader::new(self, findings);
        let mut router = Router {
            ingress: self,
            reader,
            findings,
            backends: Vec::new(),
        };
        let routes = router.routes();
        let default = self
            .spec
            .default_backend
            .as_ref()
            .and_then(|backend| router.handling("spec.defaultBackend", backend));
        let mut backends = router.backends;

        let class_tags = pairs(&self.params.tags);
        let tags = reader.pairs(&key::TAGS);
        for backend in &mut backends {
            backend.tags = tags
                .clone()
                .into_iter()
                .chain(backend.tags.clone())
                .chain(class_tags.clone())
                .collect();
        }
        let certificates = reader.list(&key::CERTIFICATES, findings, |arn| {
            arn.starts_with("arn:").then(|| arn.to_owned())
        });
        let ports = ports(reader, certificates.is_some(), findings);
        let hosts = self
            .spec
            .rules
            .iter()
            .map(|entry| &entry.host)
            .chain(self.spec.tls.iter().flat_map(|entry| &entry.hosts));

        let member = Member {
            source: self.source(),
            order: reader
                .parsed(&key::GROUP_ORDER, findings, |text| {
                    text.parse()
                        .ok()
                        .filter(|order| (-1000..=1000).contains(order))
                })
                .unwrap_or(0),
            options: self.options(reader, findings),
            attributes: self.attributes(),
            tags: tags.into_iter().chain(class_tags).collect(),
            listener_attributes: self.listener_attributes(reader, &ports, findings),
            ports,
            certificates: certificates.unwrap_or_default(),
            hosts: hosts.filter(|host| !host.is_empty()).cloned().collect(),
            tls_policy: reader.text(&key::TLS_POLICY).map(Into::into),
            clients: clients(reader, findings),
            routes,
            default,
            backends,
            fields: fields(reader),
        };
        self.check_protection(findings);
        self.check_tls(&member, reader, findings);
        check_the_rest(&member, reader, findings);
        std::mem::take(findings).conclude(member)
    }

    /// Those of its load balancer, whatever else is wrong with it.
    pub(crate) fn attributes(&self) -> Attributes {
        let written = Reader::new(self, &mut Findings::default()).pairs(&key::ATTRIBUTES);
        written
            .into_iter()
            .chain(pairs(&self.params.load_balancer_attributes))
            .collect()
    }

    fn options(&self, reader: &Reader, findings: &mut Findings) -> Options {
        let subnet = |name: &str| {
            if looks_like("subnet-", name) {
                Reference::Id(name.into())
            } else {
                Reference::NameTag(name.into())
            }
        };
        // Members may list them in any order.
        let named = |mut names: Vec<String>| {
            names.sort();
            Subnets::Named(names.iter().map(|name| subnet(name)).collect())
        };
        let subnets = match self.params.subnets.clone() {
            Some(choice) if choice.ids.is_empty() => Some(Subnets::Tagged(choice.tags)),
            Some(choice) => Some(named(choice.ids)),
            None => reader
                .list(&key::SUBNETS, findings, |name| Some(name.to_owned()))
                .map(named),
        };
        let address_types = ["ipv4", "dualstack", "dualstack-without-public-ipv4"];

        Options {
            name: reader.parsed(&key::NAME, findings, |name| {
                (is_plain(name, 32)
                    && name == name.trim_matches('-')
                    && !name.starts_with("internal-"))
                .then(|| name.into())
            }),
            scheme: reader.text(&key::SCHEME).map(|word| {
                if word == "internal" {
                    Scheme::Internal
                } else {
                    Scheme::InternetFacing
                }
            }),
            address_type: address_types
                .into_iter()
                .find(|&kind| reader.text(&key::ADDRESS_TYPE) == Some(kind)),
            subnets,
            security_groups: reader.list(&key::SECURITY_GROUPS, findings, |name| Some(name.into())),
            opens_targets: reader.flag(&key::TARGET_RULES),
            web_acl: reader.parsed(&key::WEB_ACL, findings, |text| match text {
                "none" => Some(None),
                arn => (arn.starts_with("arn:") && arn.contains(":regional/webacl/"))
                    .then(|| Some(arn.into())),
            }),
            https_redirect: reader
                .number(&key::HTTPS_REDIRECT)
                .and_then(|port| port.try_into().ok()),
        }
    }

    fn listener_attributes(
        &self,
        reader: &Reader,
        ports: &BTreeMap<Port, Protocol>,
        findings: &mut Findings,
    ) -> BTreeMap<Port, Attributes> {
        let port_of = |name: &str| {
            ports
                .iter()
                .find(|(port, protocol)| name.eq_ignore_ascii_case(&format!("{protocol}-{port}")))
                .map(|(&port, _)| port)
        };
        let mut all = BTreeMap::<_, Attributes>::new();
        for (name, entry) in reader.family(&key::LISTENER_ATTRIBUTES) {
            match port_of(name) {
                Some(port) => all.entry(port).or_default().extend(values::pairs(&entry.text)),
                None => findings.warn(&entry.field, "has no effect, because the Ingress has no such listener; end its name as in HTTPS-443"),
            }
        }
        for listener in &self.params.listeners {
            if let Some(port) = port_of(&format!("{}-{}", listener.protocol, listener.port)) {
                all.entry(port)
                    .or_default()
                    .extend(pairs(&listener.listener_attributes));
            }
        }
        all
    }

    /// Finds what looks as if it kept clients out, and does not.
    fn check_protection(&self, findings: &mut Findings) {
        for (name, text) in &self.metadata.annotations {
            let field = format!("metadata.annotations[{name:.100}]");
            if key::protects_in_nginx(name) {
                findings.error(field, "is for ingress-nginx, and protects nothing here; use inbound-cidrs or a Cognito login, and remove this");
            } else if name.strip_prefix(key::PREFIX) == Some(key::RANGES.name)
                && text.trim().is_empty()
            {
                findings.error(field, "is empty, which would let everyone in; name the ranges, if need be as 0.0.0.0/0");
            }
        }
    }

    fn check_tls(&self, member: &Member, reader: &Reader, findings: &mut Findings) {
        let has = |protocol| member.ports.values().any(|own| *own == protocol);
        let is_downgrade =
            |reply: &Reply<_>| matches!(reply, Reply::Redirect(to) if to.to_https == Some(false));

        let (ports, has_https) = (reader.field(&key::PORTS), has(Protocol::Https));
        if has_https && member.certificates.is_empty() && member.hosts.is_empty() {
            findings.error(reader.field(&key::CERTIFICATES), "is missing, and the Ingress has no host to find a certificate by; name one of the two");
        }
        if has_https
            && member
                .handlings()
                .any(|handling| is_downgrade(&handling.reply))
        {
            findings.error(&ports, "AWS does not redirect from HTTPS to HTTP; move that action to an Ingress without HTTPS");
        }
        if !has_https && member.handlings().any(|handling| handling.login.is_some()) {
            findings.error(
                &ports,
                "a login needs HTTPS; add such a port, or name a certificate in certificate-arn",
            );
        }
        if has(Protocol::Http)
            && member.options.https_redirect.is_none()
            && member
                .backends
                .iter()
                .any(|backend| backend.version != Version::Http1)
        {
            findings.error(&ports, "AWS forwards to HTTP2 and GRPC backends only from HTTPS; drop the HTTP port, or set ssl-redirect");
        }

        if !has_https && !member.certificates.is_empty() {
            findings.warn(
                &ports,
                "has no HTTPS port, so the certificates are not used; add one",
            );
        } else if !has_https && !self.spec.tls.is_empty() {
            findings.warn("spec.tls", "makes no HTTPS listener; name a certificate in certificate-arn, or add an HTTPS port to listen-ports");
        } else if self
            .spec
            .tls
            .iter()
            .any(|entry| !entry.secret_name.is_empty())
        {
            findings.warn(
                "spec.tls",
                "elbow reads no Secret, and takes certificates from ACM; remove secretName",
            );
        }
    }
}

fn check_the_rest(member: &Member, reader: &Reader, findings: &mut Findings) {
    let own = member.backends.iter().flat_map(|backend| &backend.tags);
    for text in member
        .tags
        .iter()
        .chain(own)
        .filter_map(|(key, value)| tags::objection(key, value))
    {
        findings.error(reader.field(&key::TAGS), text);
    }
    if member.clients.is_some() && member.options.security_groups.is_some() {
        findings.error(member.fields.get(&Aspect::Clients).map_or("", String::as_str), "would limit nobody, because security-groups replaces the group that has these rules; keep one of the two");
    }
}

fn pairs(pairs: &[Pair]) -> BTreeMap<String, String> {
    pairs
        .iter()
        .map(|pair| (pair.key.clone(), pair.value.clone()))
        .collect()
}

fn ports(
    reader: &Reader,
    has_certificate: bool,
    findings: &mut Findings,
) -> BTreeMap<Port, Protocol> {
    let listed = reader.parsed(&key::PORTS, findings, |text| {
        let mut ports = BTreeMap::new();
        for (protocol, port) in json::parse::<Vec<BTreeMap<String, json::Scalar>>>(text)
            .ok()?
            .into_iter()
            .flatten()
        {
            let protocol = Some(Protocol::parse(&protocol))
                .filter(|protocol| matches!(protocol, Protocol::Http | Protocol::Https))?;
            if *ports.entry(values::port(&port.text())?).or_insert(protocol) != protocol {
                return None;
            }
        }
        Some(ports).filter(|ports| !ports.is_empty())
    });
    listed.unwrap_or(
        [if has_certificate {
            (443, Protocol::Https)
        } else {
            (80, Protocol::Http)
        }]
        .into(),
    )
}

pub(super) fn clients(reader: &Reader, findings: &mut Findings) -> Option<BTreeSet<Peer>> {
    let ranges = reader.list(&key::RANGES, findings, |text| {
        Some(Peer::Cidr(text.parse::<IpNet>().ok()?.trunc()))
    });
    let lists = reader.list(&key::PREFIX_LISTS, findings, |id| {
        looks_like("pl-", id).then(|| Peer::PrefixList(id.into()))
    });
    (ranges.is_some() || lists.is_some())
        .then(|| ranges.into_iter().chain(lists).flatten().collect())
}

fn fields(reader: &Reader) -> BTreeMap<Aspect, String> {
    let annotated = [
        (Aspect::Name, &key::NAME),
        (Aspect::Scheme, &key::SCHEME),
        (Aspect::AddressType, &key::ADDRESS_TYPE),
        (Aspect::Subnets, &key::SUBNETS),
        (Aspect::SecurityGroups, &key::SECURITY_GROUPS),
        (Aspect::TargetRules, &key::TARGET_RULES),
        (Aspect::WebAcl, &key::WEB_ACL),
        (Aspect::HttpsRedirect, &key::HTTPS_REDIRECT),
        (Aspect::Attributes, &key::ATTRIBUTES),
        (Aspect::Tags, &key::TAGS),
        (Aspect::Ports, &key::PORTS),
        (Aspect::ListenerAttributes, &key::LISTENER_ATTRIBUTES),
        (Aspect::Certificates, &key::CERTIFICATES),
        (Aspect::TlsPolicy, &key::TLS_POLICY),
        (Aspect::Clients, &key::RANGES),
    ];
    let others = [
        (Aspect::Routes, "spec.rules".into()),
        (Aspect::Default, "spec.defaultBackend".into()),
    ];
    annotated
        .into_iter()
        .map(|(aspect, annotation)| (aspect, reader.field(annotation)))
        .chain(others)
        .collect()
}
