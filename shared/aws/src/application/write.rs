//! Changes Application Load Balancers, their listeners and their rules.

use aws_sdk_elasticloadbalancingv2::{Client, types as sdk};
use elbow_core::cloud::application::Change;
use elbow_core::cloud::http::Version;
use elbow_core::cloud::network::HealthCheck;
use elbow_engine::world::{Created, Reply};

use super::{actions, conditions};
use crate::fault::send;
use crate::network::write::{
    certificates, create_target_group, new_target_group, tags, with_health_check,
};
use crate::{Faulty, int, strings};

fn matcher(version: Version, check: &HealthCheck) -> Option<sdk::Matcher> {
    let (codes, builder) = (check.success_codes.as_ref()?, sdk::Matcher::builder());
    Some(
        if version == Version::Grpc {
            builder.grpc_code(codes)
        } else {
            builder.http_code(codes)
        }
        .build(),
    )
}

fn created(id: Option<String>) -> Reply<Created> {
    Ok(Created { id, hostname: None })
}

pub async fn change(
    client: &Client,
    waf: &aws_sdk_wafv2::Client,
    vpc: &str,
    change: &Change,
) -> Reply<Created> {
    match change {
        Change::Create {
            name,
            scheme,
            subnets,
            address_type,
            groups,
            tags: new_tags,
        } => {
            let request = client
                .create_load_balancer()
                .name(name)
                .r#type(sdk::LoadBalancerTypeEnum::Application)
                .scheme(scheme.as_str().into())
                .ip_address_type(address_type.as_str().into())
                .set_subnets(strings(subnets))
                .set_security_groups(strings(groups))
                .set_tags(tags(new_tags));
            let made = Box::pin(request.send())
                .await
                .or_fault()?
                .load_balancers
                .into_iter()
                .flatten()
                .next();
            Ok(made
                .map(|made| Created {
                    id: made.load_balancer_arn,
                    hostname: made.dns_name,
                })
                .unwrap_or_default())
        }
        Change::Delete(arn) => send!(client.delete_load_balancer().load_balancer_arn(arn)),
        Change::SetSubnets(arn, subnets) => send!(
            client
                .set_subnets()
                .load_balancer_arn(arn)
                .set_subnets(strings(subnets))
        ),
        Change::SetGroups(arn, groups) => send!(
            client
                .set_security_groups()
                .load_balancer_arn(arn)
                .set_security_groups(strings(groups))
        ),
        Change::SetAddressType(arn, kind) => send!(
            client
                .set_ip_address_type()
                .load_balancer_arn(arn)
                .ip_address_type(kind.as_str().into())
        ),
        Change::SetWebAcl(arn, Some(acl)) => {
            send!(waf.associate_web_acl().resource_arn(arn).web_acl_arn(acl))
        }
        Change::SetWebAcl(arn, None) => send!(waf.disassociate_web_acl().resource_arn(arn)),
        Change::CreateTargetGroup {
            name,
            kind,
            protocol,
            version,
            port,
            health_check,
            tags: new_tags,
        } => {
            let request =
                new_target_group(client, vpc, name, (*kind, *protocol, *port), health_check)
                    .protocol_version(version.as_str())
                    .set_matcher(matcher(*version, health_check))
                    .set_tags(tags(new_tags));
            create_target_group(request).await
        }
        Change::SetHealthCheck(arn, version, check) => {
            send!(
                with_health_check!(client.modify_target_group().target_group_arn(arn), check)
                    .set_matcher(matcher(*version, check))
            )
        }
        Change::CreateListener {
            balancer,
            port,
            front,
            default,
            tags: new_tags,
        } => {
            let request = client
                .create_listener()
                .load_balancer_arn(balancer)
                .port((*port).into())
                .protocol(front.protocol.as_str().into())
                .set_certificates(
                    front
                        .certificate
                        .as_ref()
                        .and_then(|only| certificates([only])),
                )
                .set_ssl_policy(front.policy.clone())
                .set_default_actions(actions::write(default))
                .set_tags(tags(new_tags));
            created(
                Box::pin(request.send())
                    .await
                    .or_fault()?
                    .listeners
                    .into_iter()
                    .flatten()
                    .find_map(|made| made.listener_arn),
            )
        }
        Change::SetFront {
            listener, front, ..
        } => {
            let request = client
                .modify_listener()
                .listener_arn(listener)
                .set_ssl_policy(front.policy.clone());
            send!(
                request.set_certificates(
                    front
                        .certificate
                        .as_ref()
                        .and_then(|only| certificates([only]))
                )
            )
        }
        Change::SetDefault {
            listener, default, ..
        } => send!(
            client
                .modify_listener()
                .listener_arn(listener)
                .set_default_actions(actions::write(default))
        ),
        Change::CreateRule {
            listener,
            priority,
            conditions,
            handling,
            tags: new_tags,
            ..
        } => {
            let request = client
                .create_rule()
                .listener_arn(listener)
                .priority((*priority).into())
                .set_conditions(conditions::write(conditions))
                .set_actions(actions::write(handling))
                .set_tags(tags(new_tags));
            created(
                Box::pin(request.send())
                    .await
                    .or_fault()?
                    .rules
                    .into_iter()
                    .flatten()
                    .find_map(|made| made.rule_arn),
            )
        }
        Change::ModifyRule {
            rule,
            conditions,
            handling,
            ..
        } => {
            send!(
                client
                    .modify_rule()
                    .rule_arn(rule)
                    .set_conditions(conditions::write(conditions))
                    .set_actions(actions::write(handling))
            )
        }
        Change::SetPriorities { priorities, .. } => {
            let pairs = priorities.iter().map(|(rule, priority)| {
                sdk::RulePriorityPair::builder()
                    .rule_arn(rule)
                    .priority((*priority).into())
                    .build()
            });
            send!(
                client
                    .set_rule_priorities()
                    .set_rule_priorities(Some(pairs.collect()))
            )
        }
        Change::DeleteRule { rule, .. } => send!(client.delete_rule().rule_arn(rule)),
    }
}
