//! Describes Application Load Balancers.

use aws_sdk_acm::types::{CertificateStatus, CertificateSummary, Filters};
use aws_sdk_elasticloadbalancingv2::{Client, types as sdk};
use elbow_core::base::ids::Arn;
use elbow_core::cloud::application::{IPV4, Listener, Observed, Rule};
use elbow_core::cloud::certificate::Certificate;
use elbow_core::cloud::elb::Scheme;
use elbow_core::cloud::network::Front;
use elbow_engine::world::{Page, Reply, Token};

use super::{actions, conditions};
use crate::network::read::{PAGE, protocol};
use crate::{Faulty, ids, number, text};

/// ACM lists only the first of these unless it is asked.
const KEY_TYPES: [&str; 7] = [
    "RSA_2048",
    "RSA_1024",
    "RSA_3072",
    "RSA_4096",
    "EC_prime256v1",
    "EC_secp384r1",
    "EC_secp521r1",
];

pub async fn balancers(client: &Client, token: Token) -> Page<Observed> {
    let page = client
        .describe_load_balancers()
        .page_size(PAGE)
        .set_marker(token)
        .send()
        .await
        .or_fault()?;
    let own = page
        .load_balancers()
        .iter()
        .filter(|found| found.r#type() == Some(&sdk::LoadBalancerTypeEnum::Application));
    Ok((own.map(balancer).collect(), page.next_marker))
}

fn balancer(found: &sdk::LoadBalancer) -> Observed {
    Observed {
        arn: found.load_balancer_arn().unwrap_or_default().into(),
        name: text(found.load_balancer_name()),
        hostname: text(found.dns_name()),
        vpc: text(found.vpc_id()),
        scheme: if found.scheme() == Some(&sdk::LoadBalancerSchemeEnum::Internal) {
            Scheme::Internal
        } else {
            Scheme::InternetFacing
        },
        state: text(found.state().and_then(|state| Some(state.code()?.as_str()))),
        subnets: found
            .availability_zones()
            .iter()
            .filter_map(|zone| Some(zone.subnet_id()?.into()))
            .collect(),
        address_type: found
            .ip_address_type()
            .map_or(IPV4, |kind| kind.as_str())
            .into(),
        groups: ids(found.security_groups()),
        ..Observed::default()
    }
}

pub async fn listeners(client: &Client, balancer: &Arn, token: Token) -> Page<Listener> {
    let page = client
        .describe_listeners()
        .load_balancer_arn(balancer)
        .set_marker(token)
        .send()
        .await
        .or_fault()?;
    let listener = |found: &sdk::Listener| {
        let is_https = found.protocol() == Some(&sdk::ProtocolEnum::Https);
        let certificate = found
            .certificates()
            .iter()
            .find_map(|certificate| Some(certificate.certificate_arn()?.into()));
        Listener {
            arn: found.listener_arn().unwrap_or_default().into(),
            port: number(found.port()),
            front: Front {
                protocol: protocol(found.protocol()),
                certificate: certificate.filter(|_| is_https),
                policy: found.ssl_policy().filter(|_| is_https).map(Into::into),
                alpn: None,
            },
            default: actions::read(found.default_actions()),
            ..Listener::default()
        }
    };
    Ok((
        page.listeners().iter().map(listener).collect(),
        page.next_marker,
    ))
}

pub async fn rules(client: &Client, listener: &Arn, token: Token) -> Page<Rule> {
    let page = client
        .describe_rules()
        .listener_arn(listener)
        .page_size(PAGE)
        .set_marker(token)
        .send()
        .await
        .or_fault()?;
    let rule = |found: &sdk::Rule| {
        let (conditions, is_whole) = conditions::read(found.conditions());
        Some(Rule {
            arn: found.rule_arn()?.into(),
            // The default rule has a word here.
            priority: found.priority()?.parse().ok()?,
            conditions,
            handling: actions::read(found.actions())
                .filter(|_| is_whole && found.transforms().is_empty()),
        })
    };
    Ok((
        page.rules().iter().filter_map(rule).collect(),
        page.next_marker,
    ))
}

pub async fn web_acl(client: &aws_sdk_wafv2::Client, balancer: &Arn) -> Reply<Option<String>> {
    let reply = client
        .get_web_acl_for_resource()
        .resource_arn(balancer)
        .send()
        .await
        .or_fault()?;
    Ok(reply.web_acl.map(|acl| acl.arn))
}

pub async fn certificates(client: &aws_sdk_acm::Client, token: Token) -> Page<Certificate> {
    let keys = Filters::builder()
        .set_key_types(Some(KEY_TYPES.map(Into::into).into()))
        .build();
    let request = client
        .list_certificates()
        .certificate_statuses(CertificateStatus::Issued)
        .includes(keys)
        .max_items(1000);
    let page = request.set_next_token(token).send().await.or_fault()?;
    let certificate = |found: &CertificateSummary| Certificate {
        arn: text(found.certificate_arn()),
        domains: found
            .subject_alternative_name_summaries()
            .iter()
            .cloned()
            .chain(found.domain_name.clone())
            .collect(),
        is_public: found.r#type() == Some(&aws_sdk_acm::types::CertificateType::AmazonIssued),
        expires: found
            .not_after()
            .and_then(|time| time.to_millis().ok()?.try_into().ok())
            .unwrap_or(0),
    };
    Ok((
        page.certificate_summary_list()
            .iter()
            .map(certificate)
            .collect(),
        page.next_token,
    ))
}
